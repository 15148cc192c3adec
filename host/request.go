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
func (h *Host) prepare(ctx context.Context, req shared.Request) (_ shared.Request, unresolved []string) {
	if base, err := filepath.Abs(req.BaseDir); err == nil {
		req.BaseDir = base
	}
	if len(req.HostEnv) == 0 {
		req.HostEnv = os.Environ()
	}
	req = withPlainNames(req)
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

// fit completes a request for the plugin that is to get it. It returns a refusal if that plugin would ignore a part of it.
//
// The manual promises the policy and all confinement keys for the process adapter, so a plugin of that type must have
// them. Another adapter may mean something else by such a key, as by the user of a database, if it documents it.
func (h *Host) fit(plugin shared.Description, req shared.Request) (_ shared.Request, refusal shared.Result, refused bool) {
	if refusal, refused := tooManyInputs(req); refused {
		return req, refusal, true
	}
	isProcess := plugin.Type == shared.TypeProcess
	req.Requires = slices.Clip(req.Requires)
	if isProcess && h.hasPolicy() {
		req.Requires = append(req.Requires, shared.CapabilityPolicy)
	}
	if isProcess && req.State == nil {
		if task, _ := agentconfig.ReadTask(req.Config); task.HasState { // The adapter says what is wrong with it.
			req.State = []byte{}
		}
	}
	if isProcess && (req.State != nil || len(allInputs(req)) > 0) {
		req.Requires = append(req.Requires, shared.CapabilityPipelines)
	}
	checked := req
	for _, capability := range agentconfig.Confines(req.Config) {
		if isProcess || !plugin.Documents(capability) {
			checked.Requires = append(slices.Clip(checked.Requires), capability)
		}
	}
	refusal, refused = plugin.Refuses(checked)
	return req, refusal, refused
}
