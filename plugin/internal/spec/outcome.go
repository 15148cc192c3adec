package spec

import (
	"errors"
	"syscall"
	"time"
)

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
	// Unmeasurable means that a run with limits had a process that /proc hides.
	Unmeasurable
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
	// Stopped names the processes that the command left running, and Cut its filters that did not finish in time.
	Stopped, Cut []string
	// DirLeft is true when the private directory is still there. The plugin removes it, once it has read any attachments.
	DirLeft bool

	Duration, CPU time.Duration
	PeakMemory    int64
	Result        ResultFile
	State         *ResultFile
	Network       NetworkNotes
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

// FailedAt turns an error into a form that can cross between processes.
func FailedAt(stage Stage, err error) *StartFailure {
	errno, _ := errors.AsType[syscall.Errno](err)
	return &StartFailure{Stage: stage, Text: err.Error(), Errno: errno}
}
