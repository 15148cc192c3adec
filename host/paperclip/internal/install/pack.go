package install

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/store"
)

// Source is what a package is made from.
type Source struct {
	// BinDir holds the two binaries.
	BinDir string
	// Bridge is the text of its module.
	Bridge string
}

const (
	hostName   = "adapter-host" + store.ExecutableSuffix
	pluginName = store.Prefix + "process" + store.ExecutableSuffix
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
}

// settings is what the bridge reads from the manifest.
type settings struct {
	Type        string `json:"type"`
	AdaptersDir string `json:"adaptersDir,omitempty"`
	// Installed names the plugin files that Install added, for Uninstall to remove.
	Installed []string `json:"installed,omitempty"`
	// ConfigDoc is here because Paperclip wants it at once, before any process can be asked.
	ConfigDoc string `json:"configDoc"`
}

// Pack writes a self-contained adapter package of the type "process" to dir.
func Pack(ctx context.Context, source Source, dir string) error {
	return pack(ctx, source, dir, settings{Type: "process"})
}

func pack(ctx context.Context, source Source, dir string, s settings) error {
	plugin, err := launch.Start(ctx, launch.Spec{Path: filepath.Join(source.BinDir, pluginName), Logger: hclog.NewNullLogger()})
	if err != nil {
		return fmt.Errorf("%s must be beside adapter-host, and work: %w", pluginName, err)
	}
	plugin.Stop()
	described := plugin.Description
	s.ConfigDoc = described.ConfigDoc
	for _, name := range []string{hostName, pluginName} {
		if err := copyProgram(filepath.Join(source.BinDir, name), filepath.Join(dir, "bin", name)); err != nil {
			return err
		}
	}
	if err := store.WriteFile(filepath.Join(dir, "index.mjs"), strings.NewReader(source.Bridge), 0o644); err != nil {
		return err
	}
	data, _ := json.MarshalIndent(manifest{
		Name: "paperclip-process-adapter", Version: described.Version, License: "MIT", Type: "module",
		Description: "Runs a command as a Paperclip agent, through a go-plugin binary.",
		Exports:     map[string]string{".": "./index.mjs"},
		Engines:     map[string]string{"node": ">=20"},
		Settings:    s,
	}, "", "  ")
	return store.WriteFile(filepath.Join(dir, "package.json"), bytes.NewReader(append(data, '\n')), 0o644)
}

func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return store.WriteFile(to, source, 0o755)
}

// readSettings returns those of the package in dir, or none if there is no package.
func readSettings(dir string) settings {
	var m manifest
	if data, err := os.ReadFile(filepath.Join(dir, "package.json")); err == nil {
		_ = json.Unmarshal(data, &m)
	}
	return m.Settings
}
