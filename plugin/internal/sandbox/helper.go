// Package sandbox confines a process with Landlock, and with seccomp where the kernel's Landlock falls short. What it
// cannot enforce is an error, never a weaker sandbox.
//
// It has two sandboxes. The namespace sandbox, which the init helper sets up, shows a command only what it was granted.
// The basic one, which the confine helper enters, is for machines without user namespaces.
package sandbox

import (
	"net/netip"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// Helper is the kind of process that starts a confined command. It can be prepared before the command is known.
type Helper struct {
	// Kernel has Namespaces for the init process of a namespace sandbox, and is the zero value for the confine helper.
	Kernel     spec.Kernel
	OwnNetwork bool
	// HasConnectProxy is true when the command may reach some hosts from its own network.
	HasConnectProxy bool
}

// HelperFor returns the kind that a confined command needs.
func HelperFor(c spec.Command) Helper {
	if c.Sandbox == nil || !c.Sandbox.Namespaces {
		return Helper{}
	}
	return Helper{c.Sandbox.Kernel, c.Sandbox.Network != spec.NetworkAll, c.Sandbox.Network == spec.NetworkListed}
}

// HelperOrder goes from a supervisor to a helper. The first has the kind, and the second the command, with its three
// standard streams. Any later one asks an init process to kill the run.
type HelperOrder struct {
	Helper  Helper
	Command *spec.Command
}

// HelperReport goes from a helper to its supervisor. The first says that it is prepared. Other empty ones carry
// descriptors: the seccomp listener, or the relay's sockets (queries by UDP, queries by TCP, and the connect proxy).
type HelperReport struct {
	Failure *spec.StartFailure

	// The rest comes from an init process.
	Started bool
	// PID is the command's as the supervisor knows it, or 0 if that could not be found out.
	PID    int
	Status *spec.Status
	// CPU and PeakMemory are of the processes that it has reaped.
	CPU        time.Duration
	PeakMemory int64
	// Empty is true when no process of the run is left.
	Empty bool
}

// Outside is a basic sandbox's way to other hosts.
type Outside interface {
	// Connect starts to connect a TCP socket that does not block, if the run may reach the address.
	Connect(socket int, to netip.AddrPort) error
	// ServeQueries takes over a socket on which each packet is a DNS query.
	ServeQueries(socket int)
}

// inside is what the guard of a namespace sandbox goes by.
type inside struct {
	spec.Kernel
	// Connect is nil unless the command's network is a list. It returns a socket outside, an error, or neither for an
	// address of the sandbox's own.
	Connect func(process.ConnectRequest) (socket int, errno syscall.Errno)
	// Originals holds a descriptor of each writable path as the machine mounts it.
	Originals  map[string]int
	OwnNetwork bool
	// Started is when the run began, by the clock that files are stamped with.
	Started time.Time
}

// Main takes over the process if it was started as one of the sandbox's helpers. Otherwise it returns at once.
func Main() {
	confineMain()
	initMain()
	probeMain()
}
