// Package spec is the data that the plugin's layers hand to each other: a job with its sandbox and network rules, and
// its outcome. Nothing here starts, listens or writes.
package spec

import (
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
)

// Job is one run. Nothing changes it once it has been resolved.
type Job struct {
	Command Command
	Dir     Dir

	// Timeout and IdleTimeout are 0 for none.
	Timeout, IdleTimeout, Grace time.Duration
	Limits                      Limits
	// StopSignal asks a command that still runs to end.
	StopSignal syscall.Signal
	// Broker is not in Command, which a sandbox's helper receives.
	Broker *Keyring
}

// Command is the process to start.
type Command struct {
	Path string
	// Args begins with the program's name.
	Args, Env []string
	Cwd       string
	// Verbatim puts Args on a Windows command line unquoted, for cmd.exe, which has rules of its own.
	Verbatim bool
	// Terminal is true when stdout and stderr are pseudo-terminals. The first is the controlling one.
	Terminal bool

	User    *process.User
	Sandbox *Sandbox
	// OpenFiles and FileBytes limit each process. 0 means no limit.
	OpenFiles, FileBytes uint64
	// CgroupParent, unless empty, is where the run gets a cgroup for its limits.
	CgroupParent string
}

// IsConfined reports whether the command needs more than a plain exec.
func (c Command) IsConfined() bool {
	return c.User != nil || c.Sandbox != nil || c.OpenFiles > 0 || c.FileBytes > 0 || c.CgroupParent != ""
}

// Limits cover the whole run. 0 means no limit.
type Limits struct {
	MemoryBytes, OutputBytes int64
	Processes                int
	CPU                      time.Duration
}

// NeedSampling reports whether any limit is enforced by measuring the run's processes.
func (l Limits) NeedSampling() bool {
	return l.MemoryBytes > 0 || l.Processes > 0 || l.CPU > 0
}
