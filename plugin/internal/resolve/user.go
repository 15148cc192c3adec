package resolve

import (
	"os"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// resolveUser returns nil when the run keeps the plugin's own user.
func resolveUser(name string) (*process.User, *fault.Fault) {
	if name == "" {
		return nil, nil
	}
	if !spec.CanConfine {
		return nil, needsLinux("user").Under(fault.CheckUser)
	}
	user, err := process.LookupUser(name)
	switch self := os.Geteuid(); {
	case err != nil:
		return nil, fault.New(shared.CodeInvalidConfig, "Invalid config: user is %q, which is %v.", name, err).
			Remedy("Create the account, or give uid:gid.").Under(fault.CheckUser)
	case self == 0:
		return user, nil
	case user.UID == self && user.GID == os.Getegid():
		return nil, nil
	default:
		return nil, fault.New(shared.CodeSandboxUnavailable, "Running as user %s needs a plugin that runs as root, and this one has uid %d.", name, self).
			Remedy("Remove user, or start the host as root.").Under(fault.CheckUser)
	}
}
