package install

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// Uninstall reverses Install, and names the agents that fall back to Paperclip's built-in adapter.
func (in Target) Uninstall(ctx context.Context) error {
	i, err := in.connect(ctx)
	if err != nil {
		return err
	}
	switch registered := i.registered.Get("packageName").Str; {
	case !i.isExternal():
		i.say("The type %s is not installed in %s", in.Type, in.URL)
		return i.removeFiles()
	case readSettings(registered).Type == "" && registered != i.packageDir:
		return fmt.Errorf("the type %s belongs to another package, %s; remove that one in Paperclip", in.Type, registered)
	case registered != i.packageDir:
		defer i.say("Its files in %s were left, because they are not in %s", registered, i.dir)
	}
	agents, err := i.agents(ctx)
	if err == nil {
		err = i.unregister(ctx)
	}
	if err != nil {
		return explainRefusal(err)
	}
	i.say("Removed the type %s from %s", in.Type, in.URL)
	if len(agents) > 0 {
		i.say("These agents fall back to the built-in adapter, which has no sandbox, limits, policy or secret masking:\n  %s", strings.Join(agents, "\n  "))
	}
	return i.removeFiles()
}

func (i *installer) agents(ctx context.Context) (names []string, err error) {
	companies, err := i.api.Call(ctx, http.MethodGet, nil, "companies")
	if err != nil {
		return nil, err
	}
	for _, company := range companies.Array() {
		agents, err := i.api.Call(ctx, http.MethodGet, nil, "companies", company.Get("id").Str, "agents")
		if err != nil {
			return nil, err
		}
		for _, agent := range agents.Array() {
			if agent.Get("adapterType").Str == i.Type {
				names = append(names, fmt.Sprintf("%q of %q (%s)", agent.Get("name").Str, company.Get("name").Str, agent.Get("id").Str))
			}
		}
	}
	return names, nil
}

func (i *installer) unregister(ctx context.Context) error {
	// Paperclip has no hook for removal. A reload makes the old module let go of its child, and the new one starts none.
	_ = i.reload(ctx)
	// Paperclip keeps a removed override in use until it restarts, unless the override is paused.
	if err := i.pauseOverride(ctx, true); err != nil {
		return err
	}
	_, err := i.api.Call(ctx, http.MethodDelete, nil, "adapters", i.Type)
	return err
}

// removeFiles removes the package, and the plugins that came with it unless a pin or another package may need them.
func (i *installer) removeFiles() error {
	installed := readSettings(i.packageDir).Installed
	if err := os.RemoveAll(i.packageDir); err != nil {
		return err
	}
	_, pinned := i.dir.Pin("process")
	if others, _ := os.ReadDir(filepath.Dir(i.packageDir)); pinned || len(others) > 0 {
		return nil
	}
	_ = os.Remove(filepath.Dir(i.packageDir))
	for _, name := range installed {
		if err := i.dir.Remove(name); err != nil {
			return err
		}
	}
	return nil
}
