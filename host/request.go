package host

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// prepare completes a request with what only the host knows, and lists the secrets that it could not resolve.
func (h *Host) prepare(ctx context.Context, adapterType string, req shared.Request) (_ shared.Request, unresolved []string) {
	if base, err := filepath.Abs(req.BaseDir); err == nil {
		req.BaseDir = base
	}
	if len(req.HostEnv) == 0 {
		req.HostEnv = os.Environ()
	}
	if adapterType == "process" {
		req.Requires = slices.Concat(req.Requires, h.confinementNeeds(req.Config))
	}
	if h.options.Secrets == nil {
		return req, nil
	}
	return resolveSecrets(ctx, h.options.Secrets, req)
}

// confinementNeeds lists the capabilities without which a plugin would ignore part of the config, or the policy.
func (h *Host) confinementNeeds(config []byte) (needs []string) {
	for key, value := range gjson.ParseBytes(config).ForEach {
		name, _, _ := strings.Cut(key.Str, ".")
		isSet := value.Type != gjson.Null && value.String() != "" && value.String() != "false"
		if isSet && (name == shared.CapabilitySandbox || name == shared.CapabilityLimits || name == shared.CapabilityUser) {
			needs = append(needs, name)
		}
	}
	if _, err := os.Lstat(h.dir.Path(shared.PolicyFile)); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		needs = append(needs, shared.CapabilityPolicy)
	}
	return needs
}
