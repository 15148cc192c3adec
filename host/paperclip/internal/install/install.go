// Package install writes the adapter's Node package, and registers it with a Paperclip server.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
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
	if err != nil {
		return nil, in.explain(err)
	}
	i.known = map[string]client.Adapter{}
	for _, adapter := range adapters {
		i.known[adapter.Type] = adapter
	}
	i.registered = i.known[in.Type]
	return i, nil
}

// explain adds the remedy to an error of the first call to the server.
func (in Target) explain(err error) error {
	switch {
	case errors.Is(err, client.ErrUnexpected):
		return fmt.Errorf("%s does not answer as Paperclip does; check --url", in.URL)
	case client.StatusOf(err) == 0:
		return fmt.Errorf("cannot reach Paperclip at %s: %w; start it, or name it with --url", in.URL, err)
	default:
		return explainRefusal(err)
	}
}

func explainRefusal(err error) error {
	if status := client.StatusOf(err); status == http.StatusUnauthorized || status == http.StatusForbidden {
		return fmt.Errorf(
			"%w; set PAPERCLIP_API_KEY to an instance admin's API key, or run: paperclipai auth login --instance-admin", err)
	}
	return err
}

// registeredDir returns where the package of a type is, whether Paperclip has its path or has installed it with npm.
func (i *installer) registeredDir(entry client.Adapter) string {
	if entry.PackageName == packageName {
		return filepath.Join(filepath.Dir(string(i.dir)), "adapter-plugins", "node_modules", packageName)
	}
	return entry.PackageName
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
	if err := i.placeFiles(ctx, binDir); errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run this as the owner of %s, or give that to the server's user with chown -R", err, i.dir)
	} else if err != nil {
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
		if s.Installed, err = i.goBackTo(plugin, s.Installed); err != nil {
			return err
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

// goBackTo removes the higher releases that earlier installations brought, and returns the files that are left. Hosts
// would prefer those releases. Of one that the operator has added, it only tells.
func (i *installer) goBackTo(plugin host.Plugin, installed []string) ([]string, error) {
	wanted, err := version.NewSemver(plugin.Version)
	if _, isPinned := i.dir.Pin(plugin.Type); isPinned || err != nil {
		return installed, err
	}
	for _, file := range i.dir.Files() {
		record := cmp.Or(file.Record, i.dir.Described()[file.Stamp])
		release, invalid := record.Release()
		switch name := filepath.Base(file.Path); {
		case invalid != nil || record.Type != plugin.Type || !release.GreaterThan(wanted):
		case slices.Contains(installed, name):
			if err := i.dir.Remove(name); err != nil {
				return nil, err
			}
			installed = slices.DeleteFunc(installed, func(other string) bool { return other == name })
			i.say("Removed the higher version %s.", release)
		default:
			i.say("Runs stay on the higher version %s. To move them: adapter-host use process %s", release, wanted)
		}
	}
	return installed, nil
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

// probeCommand is on the PATH of every run under Paperclip.
const probeCommand = "node"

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
	report, err := i.api.TestEnvironment(ctx, companies[0].ID, adapterType, map[string]string{"command": probeCommand})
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
