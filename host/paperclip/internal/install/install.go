package install

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/store"
)

// Install places the files, registers the package and tests it in the server.
func (in Target) Install(ctx context.Context, source Source) error {
	i, err := in.connect(ctx)
	if err != nil {
		return err
	}
	if i.registered.Exists() && !i.isExternal() && in.Type != "process" {
		return fmt.Errorf("%q is one of Paperclip's own adapters; choose another --type, such as process_plugin", in.Type)
	}
	if err := i.placeFiles(ctx, source); err != nil {
		return err
	}
	if err := i.register(ctx); err != nil {
		err = fmt.Errorf("%w (the server must run on this machine, as a user who can read %s)", explainRefusal(err), i.packageDir)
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

func (i *installer) placeFiles(ctx context.Context, source Source) error {
	h, err := host.New(host.Options{Dir: string(i.dir)})
	if err != nil {
		return err
	}
	defer h.Close()
	before := i.dir.Files()
	plugin, err := h.Install(ctx, filepath.Join(source.BinDir, pluginName))
	if err != nil {
		return err
	}
	s := settings{Type: i.Type, AdaptersDir: string(i.dir), Installed: readSettings(i.packageDir).Installed}
	if !slices.ContainsFunc(before, func(file store.File) bool { return file.Path == plugin.Path }) {
		s.Installed = append(s.Installed, filepath.Base(plugin.Path))
	}
	if err := pack(ctx, source, i.packageDir, s); err != nil {
		return err
	}
	i.say("Installed %s %s in %s", plugin.Type, plugin.Version, i.dir)
	if pin, pinned := i.dir.Pin(plugin.Type); pinned && pin.Release != nil && pin.Release.String() != plugin.Version {
		i.say("Runs stay on the pinned version %s. To move them: adapter-host use process latest", pin.Release)
	}
	return nil
}

func (i *installer) register(ctx context.Context) error {
	if _, err := i.api.Call(ctx, http.MethodPost, map[string]any{"packageName": i.packageDir, "isLocalPath": true}, "adapters", "install"); err != nil {
		return err
	}
	// Node caches a module by its path, so installing over an earlier package brings back the old code.
	if err := i.reload(ctx); err != nil {
		return err
	}
	i.say("Registered the type %s with %s", i.Type, i.URL)
	return i.pauseOverride(ctx, false)
}

func (i *installer) reload(ctx context.Context) error {
	_, err := i.api.Call(ctx, http.MethodPost, nil, "adapters", i.Type, "reload")
	return err
}

// pauseOverride switches the type "process" between the built-in adapter and this one.
func (i *installer) pauseOverride(ctx context.Context, paused bool) error {
	if i.Type != "process" {
		return nil
	}
	_, err := i.api.Call(ctx, http.MethodPatch, map[string]bool{"paused": paused}, "adapters", i.Type, "override")
	return err
}

// verify has the server itself reach the plugin.
func (i *installer) verify(ctx context.Context) error {
	companies, err := i.api.Call(ctx, http.MethodGet, nil, "companies")
	if err != nil {
		return err
	}
	company := companies.Get("0.id").Str
	if company == "" {
		if _, err := i.api.Call(ctx, http.MethodGet, nil, "adapters", i.Type, "config-schema"); err != nil {
			return fmt.Errorf("the server cannot start the adapter: %w", err)
		}
		i.say("The server started the plugin. An environment test needs a company, and it has none yet.")
		return nil
	}
	probe := map[string]any{"adapterConfig": map[string]string{"command": filepath.Join(i.packageDir, "bin", hostName)}}
	result, err := i.api.Call(ctx, http.MethodPost, probe, "companies", company, "adapters", i.Type, "test-environment")
	if err != nil {
		return fmt.Errorf("the environment test could not be run: %w", err)
	}
	// Only the plugin adds this check. Its other findings are about the probe, which a policy may well refuse.
	answered := result.Get(`checks.#(code=="process_adapter_version").message`)
	if !answered.Exists() {
		var messages []string
		for _, check := range result.Get("checks").Array() {
			messages = append(messages, check.Get("message").Str)
		}
		return fmt.Errorf("the environment test did not reach the plugin: %s", strings.Join(messages, " "))
	}
	i.say("Environment test: %s", answered.Str)
	for _, finding := range result.Get(`checks.#(level!="info")#.message`).Array() {
		i.say("  Note: %s", finding.Str)
	}
	return nil
}

// undoFirstInstall leaves existing agents on an adapter that works.
func (i *installer) undoFirstInstall(ctx context.Context) error {
	if i.isExternal() {
		return nil
	}
	_ = i.unregister(ctx) // It may never have been registered.
	i.say("The installation was undone.")
	return i.removeFiles()
}
