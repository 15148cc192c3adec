package resolve

import (
	"os"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/identity"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// resolveUser returns nil when the run keeps the plugin's own user.
func resolveUser(name string) (*identity.User, *fault.Fault) {
	if name == "" {
		return nil, nil
	}
	if !job.CanConfine {
		return nil, needsLinux("user").Under(fault.CheckUser)
	}
	user, err := identity.Lookup(name)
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
