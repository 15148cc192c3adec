package install

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/bridge"
)

const (
	packageName = "paperclip-process-adapter"
	hostName    = "adapter-host" + adapterdir.ExecutableSuffix
	pluginName  = adapterdir.Prefix + "process" + adapterdir.ExecutableSuffix
)

// manifest is the package's package.json.
type manifest struct {
	Name        string            `json:"name"`
	Version     string            `json:"version"`
	Description string            `json:"description"`
	License     string            `json:"license"`
	Type        string            `json:"type"`
	Exports     map[string]string `json:"exports"`
	Engines     map[string]string `json:"engines"`
	Settings    settings          `json:"processAdapter"`
	// Bin and OptionalDependencies are set only in the package for npm.
	Bin                  map[string]string `json:"bin,omitempty"`
	OptionalDependencies map[string]string `json:"optionalDependencies,omitempty"`
}

// settings is what the bridge reads from the manifest.
type settings struct {
	Type string `json:"type"`
	// Plugin is the type of the plugin that serves it, if that is not "process".
	Plugin      string `json:"plugin,omitempty"`
	AdaptersDir string `json:"adaptersDir,omitempty"`
	// Installed names the plugin files that Install added, for Uninstall to remove.
	Installed []string `json:"installed,omitempty"`
	// ConfigDoc is here because Paperclip wants it at once, before any process can be asked.
	ConfigDoc string `json:"configDoc"`
}

// Pack writes a self-contained adapter package to dir.
func (in Target) Pack(ctx context.Context, binDir, dir string) error {
	if err := adapterdir.CheckType(in.Type); err != nil {
		return err
	}
	served, err := in.ownPlugin(ctx)
	if err != nil {
		return err
	}
	return pack(ctx, binDir, dir, served, settings{Type: in.Type})
}

// ownPlugin returns the installed plugin of the target's type, or the zero value if the process adapter is to serve it.
func (in Target) ownPlugin(ctx context.Context) (own host.Plugin, err error) {
	if in.Type == "process" || in.Type == "process_plugin" {
		return own, nil
	}
	h, err := host.New(host.Options{Dir: in.Dir})
	if err != nil {
		return own, err
	}
	defer h.Close()
	plugins, err := h.Plugins(ctx)
	for _, plugin := range plugins {
		switch {
		case plugin.Type == in.Type && plugin.Active:
			return plugin, nil
		case plugin.Type == in.Type && plugin.Skipped != "":
			err = fmt.Errorf("the %s plugin cannot be used: %s", in.Type, plugin.Skipped)
		}
	}
	return own, err
}

func pack(ctx context.Context, binDir, dir string, served host.Plugin, s settings) error {
	s.Plugin = served.Type
	binary := cmp.Or(served.Path, filepath.Join(binDir, pluginName))
	plugin, err := launch.Start(ctx, launch.Spec{Path: binary, Logger: hclog.NewNullLogger()})
	if err != nil && s.Plugin == "" {
		err = fmt.Errorf("%s must be beside adapter-host, and work: %w", pluginName, err)
	}
	if err != nil {
		return err
	}
	plugin.Stop()
	described := plugin.Description
	s.ConfigDoc = described.ConfigDoc
	for name, from := range map[string]string{hostName: filepath.Join(binDir, hostName), adapterdir.Prefix + described.Type + adapterdir.ExecutableSuffix: binary} {
		if err := copyProgram(from, filepath.Join(dir, "bin", name)); err != nil {
			return err
		}
	}
	if err := adapterdir.WriteFile(filepath.Join(dir, "index.mjs"), strings.NewReader(bridge.Source(described.Type)),
		0o644); err != nil {
		return err
	}
	return writeManifest(dir, manifest{
		Name: packageName, Version: described.Version, License: "MIT", Type: "module",
		Description: "Runs a command as a Paperclip agent, through a go-plugin binary.",
		Exports:     map[string]string{".": "./index.mjs"},
		Engines:     map[string]string{"node": ">=20"},
		Settings:    s,
	})
}

func writeManifest(dir string, m any) error {
	data, _ := json.MarshalIndent(m, "", "  ")
	return adapterdir.WriteFile(filepath.Join(dir, "package.json"), bytes.NewReader(append(data, '\n')), 0o644)
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return adapterdir.WriteFile(to, source, 0o755)
}

// readSettings returns those of the package in dir, or none if there is no package.
func readSettings(dir string) settings { return readManifest(dir).Settings }

func readManifest(dir string) (m manifest) {
	if data, err := os.ReadFile(filepath.Join(dir, "package.json")); err == nil {
		_ = json.Unmarshal(data, &m)
	}
	return m
}
