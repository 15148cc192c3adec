// Package supervise runs a command and sees to it that nothing of the run outlives it.
//
// On Unix a run belongs to a supervisor: this binary, executed again. The supervisor owns the timeout, the process tree
// and the private directory, and cleans up when the plugin dies; the plugin cleans up when the supervisor does. Output
// goes from the command's pipes straight to the plugin. On Windows a Job object does the supervisor's work.
package supervise

import (
	"errors"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/identity"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// Job is one run.
type Job struct {
	Command Command
	Private PrivateDir

	// Timeout and IdleTimeout are 0 for none.
	Timeout, IdleTimeout, Grace time.Duration
	Limits                      Limits
}

// Command is the process to start.
type Command struct {
	Path string
	// Args begins with the program's name.
	Args, Env []string
	Cwd       string

	User    *identity.User
	Sandbox *sandbox.Spec
	// OpenFiles and FileBytes limit each process. 0 means no limit.
	OpenFiles, FileBytes uint64
}

func (c Command) isConfined() bool {
	return c.User != nil || c.Sandbox != nil || c.OpenFiles > 0 || c.FileBytes > 0
}

// Limits cover the whole run. 0 means no limit.
type Limits struct {
	MemoryBytes, OutputBytes int64
	Processes                int
	CPU                      time.Duration
}

// Observer follows a run. Its functions may block. Spawned comes first; Stdout and Stderr may overlap with each other.
type Observer struct {
	Spawned        func(pid int)
	Stdout, Stderr func(data []byte)
}

// Reason is what ended a run.
type Reason int

// The reasons. Only the first to arise counts.
const (
	Exited Reason = iota + 1
	TimedOut
	Idle
	Cancelled
	OverMemory
	OverProcesses
	OverCPU
	OverOutput
	// Lost means that the supervisor died or was told to end, so that the command's fate is unknown.
	Lost
)

// Outcome is how a run ended.
type Outcome struct {
	// Failure is set when the command never started, and then nothing else is.
	Failure *StartFailure
	Reason  Reason
	// Status is nil when the command was never seen to end.
	Status *Status
	// Survivors is true when a process could not be killed.
	Survivors bool

	CPU        time.Duration
	PeakMemory int64
	Result     ResultFile
}

// Status is an exit code, or a signal if Signal is not 0.
type Status struct {
	Code   int
	Signal syscall.Signal
}

// Stage is the step at which a start failed.
type Stage int

// The stages.
const (
	StageSetup Stage = iota
	StageConfine
	StageExec
	// StageCancelled means that the caller gave up first.
	StageCancelled
)

// StartFailure says why a command never started.
type StartFailure struct {
	Stage Stage
	Text  string
	Errno syscall.Errno
}

func failAt(stage Stage, err error) *StartFailure {
	errno, _ := errors.AsType[syscall.Errno](err)
	return &StartFailure{Stage: stage, Text: err.Error(), Errno: errno}
}

// killWait is how long a killed tree gets to vanish. Only a process stuck in the kernel, or another user's, needs more.
const killWait = 5 * time.Second

// after is time.After, except that it never fires for 0.
func after(d time.Duration) <-chan time.Time {
	if d == 0 {
		return nil
	}
	return time.After(d)
}
