package install

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
)

// TypeStatus is a paperclip.TypeStatus.
type TypeStatus struct {
	Type       string
	Plugin     string
	Version    string
	Agents     int
	FallenBack bool
	Problem    string
}

// Status lists the types that have a package, here or registered from elsewhere, and those that agents have and the
// server lacks.
func (in Target) Status(ctx context.Context) ([]TypeStatus, error) {
	in.Type = "process"
	i, err := in.connect(ctx)
	if err != nil {
		return nil, err
	}
	agents, _, err := i.agentsByType(ctx)
	if err != nil {
		return nil, explainRefusal(err)
	}
	packages := map[string]string{}
	for adapterType := range agents {
		if i.known[adapterType].Type == "" {
			packages[adapterType] = ""
		}
	}
	for _, adapterType := range i.packages() {
		packages[adapterType] = i.dir.Path("paperclip", adapterType)
	}
	for adapterType, entry := range i.known {
		// The second kind is one of ours whose files are gone.
		if dir := entry.PackageName; filepath.IsAbs(dir) &&
			(readSettings(dir).Type != "" || dir == i.dir.Path("paperclip", adapterType)) {
			packages[adapterType] = dir
		}
	}
	all := []TypeStatus{}
	for _, adapterType := range slices.Sorted(maps.Keys(packages)) {
		status := TypeStatus{Type: adapterType, Agents: len(agents[adapterType])}
		if dir := packages[adapterType]; dir != "" {
			status.Plugin, status.Version = i.activePlugin(ctx, dir)
		}
		status.FallenBack, status.Problem = i.diagnose(ctx, adapterType)
		all = append(all, status)
	}
	return all, nil
}

// activePlugin chooses as the package's own host does.
func (i *installer) activePlugin(ctx context.Context, packageDir string) (adapterType, release string) {
	s := readSettings(packageDir)
	h, err := host.New(
		host.Options{Dir: cmp.Or(s.AdaptersDir, string(i.dir)), FallbackDir: filepath.Join(packageDir, "bin")})
	if err != nil {
		return "", ""
	}
	defer h.Close()
	described, _ := h.Adapter(cmp.Or(s.Plugin, "process")).Describe(ctx)
	return described.Type, described.Version
}

func (i *installer) diagnose(ctx context.Context, adapterType string) (fallenBack bool, problem string) {
	remedy := "; run: adapter-host paperclip install --type " + adapterType
	switch entry := i.known[adapterType]; {
	case !entry.IsExternal():
		return true, "Paperclip has not loaded it" + remedy
	case entry.OverridePaused:
		return true, "its override is paused in Paperclip" + remedy
	}
	_, _, err := i.reachPlugin(ctx, adapterType)
	if err == nil {
		return false, ""
	}
	// The built-in has no schema, and passes the test without a word of a plugin.
	return client.StatusOf(i.api.CheckSchema(ctx, adapterType)) == http.StatusNotFound, err.Error() + remedy
}
