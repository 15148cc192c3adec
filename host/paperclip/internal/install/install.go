// Package install writes the adapter's Node package, and registers it with a Paperclip server.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Target is a paperclip.Installation.
type Target struct {
	URL, APIKey, Type, Dir string
	Progress               io.Writer
	Force                  bool
}

// installer is a Target whose server has answered.
type installer struct {
	Target
	api        client.Client
	dir        adapterdir.Dir
	packageDir string
	// known has the server's entry for each type, and registered that for the target's.
	known      map[string]client.Adapter
	registered client.Adapter
}

func (in Target) connect(ctx context.Context) (*installer, error) {
	if err := adapterdir.CheckType(in.Type); err != nil {
		return nil, err
	}
	dir, err := adapterdir.Open(in.Dir)
	if err != nil {
		return nil, err
	}
	i := &installer{
		Target:     in,
		api:        client.Client{URL: in.URL, Key: in.APIKey},
		dir:        dir,
		packageDir: dir.Path("paperclip", in.Type),
	}
	adapters, err := i.api.Adapters(ctx)
	if _, answered := errors.AsType[*client.Error](err); errors.Is(err, client.ErrUnexpected) {
		return nil, fmt.Errorf("%s does not answer as Paperclip does; check --url", in.URL)
	} else if err != nil && !answered {
		return nil, fmt.Errorf("cannot reach Paperclip at %s: %w; start it, or name it with --url", in.URL, err)
	}
	if err != nil {
		return nil, explainRefusal(err)
	}
	i.known = map[string]client.Adapter{}
	for _, adapter := range adapters {
		i.known[adapter.Type] = adapter
	}
	i.registered = i.known[in.Type]
	return i, nil
}

func explainRefusal(err error) error {
	if refusal, ok := errors.AsType[*client.Error](
		err); ok &&
		(refusal.Status == http.StatusUnauthorized || refusal.Status == http.StatusForbidden) {
		return fmt.Errorf("%w; set PAPERCLIP_API_KEY to an instance admin's API key", err)
	}
	return err
}

func (i *installer) say(format string, args ...any) {
	if i.Progress != nil {
		_, _ = fmt.Fprintf(i.Progress, format+"\n", args...)
	}
}

// Install places the files, registers the package and tests it in the server.
func (in Target) Install(ctx context.Context, binDir string) error {
	i, err := in.connect(ctx)
	if err != nil {
		return err
	}
	if i.registered.Type != "" && !i.registered.IsExternal() && in.Type != "process" {
		return fmt.Errorf("%q is one of Paperclip's own adapters; choose another --type, such as process_plugin", in.Type)
	}
	i.warnOfOldServer(ctx)
	if err := i.placeFiles(ctx, binDir); err != nil {
		return err
	}
	if err := i.register(ctx); err != nil {
		err = fmt.Errorf("%w (the server must run on this machine, as a user who can read %s)", explainRefusal(err),
			i.packageDir)
		return errors.Join(err, i.undoFirstInstall(ctx))
	}
	if err := i.verify(ctx); err != nil {
		return errors.Join(err, i.undoFirstInstall(ctx))
	}
	if in.Type == "process" {
		i.say("Agents of the type process now run on this adapter.")
	} else {
		i.say("Choose %s when you create an agent.", in.Type)
	}
	return nil
}

func (i *installer) placeFiles(ctx context.Context, binDir string) error {
	earlier := readSettings(i.packageDir)
	s := settings{Type: i.Type, AdaptersDir: string(i.dir), Installed: earlier.Installed}
	served, err := i.ownPlugin(ctx)
	plugin := served
	switch {
	case err != nil:
		return err
	case served.Type == "" && earlier.Plugin != "":
		return fmt.Errorf("%s no longer has a plugin of the type %s; add one with: adapter-host install BINARY", i.dir,
			i.Type)
	case served.Type == "":
		before := i.dir.Files()
		if plugin, err = i.installProcessPlugin(ctx, binDir); err != nil {
			return err
		}
		if !slices.ContainsFunc(before, func(file adapterdir.File) bool { return file.Path == plugin.Path }) {
			s.Installed = append(s.Installed, filepath.Base(plugin.Path))
		}
	}
	if err := pack(ctx, binDir, i.packageDir, served, s); err != nil {
		return err
	}
	i.say("Installed %s %s in %s", plugin.Type, plugin.Version, i.dir)
	if served.Type == "" && i.Type != "process" && i.Type != "process_plugin" {
		i.say("There is no plugin of the type %s, so the process adapter serves it.", i.Type)
	}
	if pin, pinned := i.dir.Pin(plugin.Type); pinned && pin.Release != nil && pin.Release.String() != plugin.Version {
		i.say("Runs stay on the pinned version %s. To move them: adapter-host use process latest", pin.Release)
	}
	return i.dir.ShareRuns()
}

func (i *installer) installProcessPlugin(ctx context.Context, binDir string) (host.Plugin, error) {
	h, err := host.New(host.Options{Dir: string(i.dir)})
	if err != nil {
		return host.Plugin{}, err
	}
	defer h.Close()
	return h.Install(ctx, filepath.Join(binDir, pluginName))
}

// oldestSupported is the release of Paperclip that the tests run against.
const oldestSupported = "2026.916.1"

func (i *installer) warnOfOldServer(ctx context.Context) {
	said, _ := i.api.Version(ctx)
	release, err := version.NewVersion(said)
	if err == nil && release.Core().LessThan(version.Must(version.NewVersion(oldestSupported))) {
		i.say(
			"Warning: this is Paperclip %s, and the adapter supports %s and later. Cancelling runs, among other things, may not work.",
			release,
			oldestSupported,
		)
	}
}

func (i *installer) register(ctx context.Context) error {
	if err := i.api.InstallAdapter(ctx, i.packageDir); err != nil {
		return err
	}
	// Node caches a module by its path, so installing over an earlier package brings back the old code.
	if err := i.api.ReloadAdapter(ctx, i.Type); err != nil {
		return err
	}
	i.say("Registered the type %s with %s", i.Type, i.URL)
	return i.pauseOverride(ctx, false)
}

// pauseOverride switches the type "process" between the built-in adapter and this one.
func (i *installer) pauseOverride(ctx context.Context, paused bool) error {
	if i.Type != "process" {
		return nil
	}
	return i.api.PauseOverride(ctx, i.Type, paused)
}

func (i *installer) verify(ctx context.Context) error {
	answered, notes, err := i.reachPlugin(ctx, i.Type)
	switch {
	case err != nil:
		return err
	case answered == "":
		i.say("The server started the plugin. An environment test needs a company, and it has none yet.")
	default:
		i.say("Environment test: %s", answered)
	}
	for _, note := range notes {
		i.say("  Note: %s", note)
	}
	return nil
}

// reachPlugin has the server itself reach a type's plugin. What that says of itself is empty if there is no company to
// ask in.
func (i *installer) reachPlugin(ctx context.Context, adapterType string) (answered string, notes []string, err error) {
	companies, err := i.api.Companies(ctx)
	if err != nil {
		return "", nil, err
	}
	if len(companies) == 0 {
		if err := i.api.CheckSchema(ctx, adapterType); err != nil {
			return "", nil, fmt.Errorf("the server cannot start the adapter: %w", err)
		}
		return "", nil, nil
	}
	probe := map[string]string{"command": i.dir.Path("paperclip", adapterType, "bin", hostName)}
	report, err := i.api.TestEnvironment(ctx, companies[0].ID, adapterType, probe)
	if err != nil {
		return "", nil, fmt.Errorf("the environment test could not be run: %w", err)
	}
	var all []string
	for _, check := range report.Checks {
		all = append(all, check.Message)
		switch {
		case check.Code == "api_unreachable":
			return "", nil, errors.New(check.Message)
		case check.Code == "process_adapter_version": // Only a plugin gives this check, and the next.
			answered = check.Message
		case check.Code == "adapter_version": // The other findings are about the probe, which it may well refuse.
			answered, notes = check.Message, nil
		case check.Level != shared.LevelInfo:
			notes = append(notes, check.Message)
		}
	}
	if answered == "" {
		return "", nil, fmt.Errorf("the environment test did not reach the plugin: %s", strings.Join(all, " "))
	}
	return answered, notes, nil
}

// undoFirstInstall leaves existing agents on an adapter that works.
func (i *installer) undoFirstInstall(ctx context.Context) error {
	if i.registered.IsExternal() {
		return nil
	}
	_ = i.unregister(ctx) // It may never have been registered.
	i.say("The installation was undone.")
	return i.removeFiles()
}
