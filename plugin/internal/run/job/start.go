package job

import (
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// Helper is the kind of process that starts a confined command. It can be prepared before the command is known.
type Helper struct {
	// Kernel has Namespaces for the init process of a namespace sandbox, and is the zero value for package confine's.
	Kernel     sandbox.Kernel
	OwnNetwork bool
	// HasWayOut is true when the command may reach some hosts from its own network.
	HasWayOut bool
}

// Helper returns the kind that a confined command needs.
func (c Command) Helper() Helper {
	if c.Sandbox == nil || !c.Sandbox.Namespaces {
		return Helper{}
	}
	return Helper{c.Sandbox.Kernel, c.Sandbox.Network != sandbox.NetworkAll, c.Sandbox.Network == sandbox.NetworkListed}
}

// HelperOrder goes from a supervisor to a helper. The first has the kind, and the second the command, with its three
// standard streams. Any later one asks an init process to kill the run.
type HelperOrder struct {
	Helper  Helper
	Command *Command
}

// HelperReport goes from a helper to its supervisor. The first says that it is prepared. Other empty ones carry
// descriptors: the seccomp listener, or the relay's sockets (queries by UDP, queries by TCP, and the way out).
type HelperReport struct {
	Failure *StartFailure

	// The rest comes from an init process.
	Started bool
	// PID is the command's as the supervisor knows it, or 0 if that could not be found out.
	PID    int
	Status *Status
	// CPU and PeakMemory are of the processes that it has reaped.
	CPU        time.Duration
	PeakMemory int64
	// Empty is true when no process of the run is left.
	Empty bool
}
