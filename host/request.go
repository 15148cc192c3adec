package host

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// prepare completes a request with what only the host knows, and lists the secrets that it could not resolve.
func (h *Host) prepare(ctx context.Context, adapterType string, req shared.Request) (_ shared.Request, unresolved []string) {
	if base, err := filepath.Abs(req.BaseDir); err == nil {
		req.BaseDir = base
	}
	if len(req.HostEnv) == 0 {
		req.HostEnv = os.Environ()
	}
	req.Requires = slices.Clip(req.Requires)
	if adapterType == "process" && h.hasPolicy() {
		req.Requires = append(req.Requires, shared.CapabilityPolicy)
	}
	req = withPlainNames(req)
	if req.State == nil && adapterType == "process" {
		if task, _ := agentconfig.ReadTask(req.Config); task.HasState { // The adapter says what is wrong with it.
			req.State = []byte{}
		}
	}
	// An earlier release would run the command without them.
	if adapterType == "process" && (req.State != nil || len(req.Inputs) > 0 || slices.ContainsFunc(req.Subtasks, func(s shared.SubtaskResult) bool { return len(s.Inputs) > 0 })) {
		req.Requires = append(req.Requires, shared.CapabilityPipelines)
	}
	req.Protected.Hidden = append(slices.Clip(req.Protected.Hidden), h.dir.Runs())
	if h.options.Secrets == nil {
		return req, nil
	}
	return resolveSecrets(ctx, h.options.Secrets, req)
}

func (h *Host) hasPolicy() bool {
	_, err := os.Lstat(h.dir.Path(shared.PolicyFile))
	return !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}

// refuses keeps a plugin from ignoring the confinement that a config asks for. Another adapter may mean something else
// by such a key, as by the user of a database, if it documents it.
func refuses(plugin shared.Description, req shared.Request) (shared.Result, bool) {
	if refusal, refused := tooManyInputs(req); refused {
		return refusal, true
	}
	req.Requires = slices.Clip(req.Requires)
	for _, capability := range agentconfig.Confines(req.Config) {
		if plugin.Type == "process" || !plugin.Documents(capability) {
			req.Requires = append(req.Requires, capability)
		}
	}
	return plugin.Refuses(req)
}
