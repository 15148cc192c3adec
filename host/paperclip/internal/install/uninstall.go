package install

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// Uninstall reverses Install, and names the agents that fall back to Paperclip's built-in adapter.
func (in Target) Uninstall(ctx context.Context) error {
	i, err := in.connect(ctx)
	if err != nil {
		return err
	}
	switch registered := i.registered.PackageName; {
	case !i.registered.IsExternal():
		i.say("The type %s is not installed in %s", in.Type, in.URL)
		return i.removeFiles()
	case registered == packageName: // Paperclip has installed it, and removes its files.
	case readSettings(registered).Type == "" && registered != i.packageDir:
		return fmt.Errorf("the type %s belongs to another package, %s; remove that one in Paperclip", in.Type, registered)
	case registered != i.packageDir:
		defer i.say("Its files in %s were left, because they are not in %s", registered, i.dir)
	}
	agents, confined, err := i.agentsByType(ctx)
	if err != nil {
		return explainRefusal(err)
	}
	if _, err := os.Lstat(i.dir.Path(shared.PolicyFile)); err == nil {
		confined[in.Type] = append(confined[in.Type], "the policy "+i.dir.Path(shared.PolicyFile))
	}
	if len(confined[in.Type]) > 0 && !in.Force {
		return fmt.Errorf(
			"the built-in adapter would take over, and ignore the confinement of %s; to go on all the same, add --force",
			strings.Join(confined[in.Type], ", "))
	}
	if err := i.unregister(ctx); err != nil {
		return explainRefusal(err)
	}
	i.say("Removed the type %s from %s", in.Type, in.URL)
	if len(agents[in.Type]) > 0 {
		i.say("These agents fall back to the built-in adapter, which has no sandbox, limits, policy or secret masking:\n  %s",
			strings.Join(agents[in.Type], "\n  "))
	}
	return i.removeFiles()
}

// agentsByType names all agents, and the confined ones.
func (i *installer) agentsByType(ctx context.Context) (all, confined map[string][]string, err error) {
	all, confined = map[string][]string{}, map[string][]string{}
	companies, err := i.api.Companies(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, company := range companies {
		agents, err := i.api.Agents(ctx, company.ID)
		if err != nil {
			return nil, nil, err
		}
		for _, agent := range agents {
			adapterType, name := agent.AdapterType, fmt.Sprintf("%q of %q (%s)", agent.Name, company.Name, agent.ID)
			all[adapterType] = append(all[adapterType], name)
			isMoreThanLimits := func(capability string) bool { return capability != shared.CapabilityLimits }
			if slices.ContainsFunc(agentconfig.Confines(agent.AdapterConfig), isMoreThanLimits) {
				confined[adapterType] = append(confined[adapterType], name)
			}
		}
	}
	return all, confined, nil
}

func (i *installer) unregister(ctx context.Context) error {
	// Paperclip has no hook for removal. A reload makes the old module let go of its child, and the new one starts none.
	_ = i.api.ReloadAdapter(ctx, i.Type)
	// Paperclip keeps a removed override in use until it restarts, unless the override is paused.
	if err := i.pauseOverride(ctx, true); err != nil {
		return err
	}
	return i.api.RemoveAdapter(ctx, i.Type)
}

// removeFiles removes the package. The plugins that came with it go with the last package, but for a pinned one.
func (i *installer) removeFiles() error {
	installed := readSettings(i.packageDir).Installed
	if err := os.RemoveAll(i.packageDir); err != nil {
		return err
	}
	if others := i.packages(); len(others) > 0 {
		heir := i.dir.Path("paperclip", others[0])
		m := readManifest(heir)
		m.Settings.Installed = append(m.Settings.Installed, installed...)
		return writeManifest(heir, m)
	}
	_ = os.Remove(filepath.Dir(i.packageDir))
	pin, _ := i.dir.Pin("process")
	for _, name := range installed {
		record, _ := i.dir.Record(name)
		if release, err := record.Release(); pin.Problem != nil ||
			err == nil && pin.Release != nil && release.Equal(pin.Release) {
			continue
		}
		if err := i.dir.Remove(name); err != nil {
			return err
		}
	}
	return nil
}

// packages lists the types that have a package in the adapters directory.
func (i *installer) packages() (types []string) {
	entries, _ := os.ReadDir(i.dir.Path("paperclip"))
	for _, entry := range entries {
		if readSettings(i.dir.Path("paperclip", entry.Name())).Type != "" {
			types = append(types, entry.Name())
		}
	}
	return types
}
