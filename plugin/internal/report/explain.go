package report

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	stderrClueBytes = 4 << 10
	maxCauseBytes   = 500
	// exitFileTooLarge is how a shell passes on SIGXFSZ.
	exitFileTooLarge = 128 + 25
)

// explainEnd returns why a started run failed, or nil if it did not.
func explainEnd(
	ctx context.Context, plan spec.Resolved, outcome spec.Outcome, claimed shared.Result,
	clues func() (stderr, cause string),
) *fault.Fault {
	hint := func() string {
		stderr, _ := clues()
		return refusalHint(plan, outcome.Network, stderr+"\n"+claimed.ErrorMessage) + plan.Limits.Hint()
	}
	switch outcome.Reason {
	case spec.TimedOut:
		return fault.New(shared.CodeTimeout, "Timed out after %ss.", plainNumber(plan.Job.Timeout.Seconds())).
			Remedy("Raise timeoutSec if the job needs longer.%s", hint())
	case spec.Idle:
		return fault.New(shared.CodeIdleTimeout, "Timed out after %ss without output.", plainNumber(plan.Job.IdleTimeout.Seconds())).
			Remedy("Raise idleTimeoutSec, or have the job print its progress.%s", hint())
	case spec.Cancelled:
		return fault.Cancelled(ctx, "Cancelled")
	case spec.Lost:
		return fault.New(shared.CodePluginLost, "The run's supervisor was killed or stopped, so the command was ended and its outcome is unknown.").
			Remedy("Check what it had done before you run it again.")
	case spec.Unmeasurable:
		limits := plan.Limits.Text(spec.MemoryMB, spec.Processes, spec.CPUSec)
		return fault.New(shared.CodeLimitExceeded, "The run was ended, because /proc hides one of its processes, which therefore cannot be held to %s.", limits).
			Remedy("Mount /proc without hidepid, as with systemd's ProtectProc=default, or remove the limit.")
	case spec.OverMemory:
		return overLimit(plan.Limits, spec.MemoryMB)
	case spec.OverProcesses:
		return overLimit(plan.Limits, spec.Processes)
	case spec.OverCPU:
		return overLimit(plan.Limits, spec.CPUSec)
	case spec.OverOutput:
		return overLimit(plan.Limits, spec.OutputMB)
	default:
		return explainExit(plan, outcome, claimed, clues, hint)
	}
}

func explainExit(
	plan spec.Resolved, outcome spec.Outcome, claimed shared.Result, clues func() (stderr, cause string),
	hint func() string,
) *fault.Fault {
	status := *outcome.Status
	if status.Signal == 0 && status.Code == 0 {
		return explainClaim(claimed, hint)
	}
	stderr, cause := clues()
	if limit := systemLimitMet(plan.Job.Command, status, stderr); limit != "" {
		return overLimit(plan.Limits, limit)
	}
	problem := fault.New(shared.CodeExitNonzero, "Process exited with code %d", status.Code)
	if code := uint32(status.Code); runtime.GOOS == "windows" && code > math.MaxInt32 {
		// A crash, which is looked up by that spelling.
		problem.Message = fmt.Sprintf("Process exited with code 0x%08X", code)
	}
	if status.Signal != 0 {
		problem = fault.New(shared.CodeKilledBySignal, "Process was killed by signal %s", spec.SignalName(status.Signal))
	}
	if cause := cmp.Or(claimed.ErrorMessage, cause); cause != "" {
		problem.Message += ": " + head(cause, maxMessageBytes/2)
	}
	if hint := strings.TrimSpace(signalHint(status) + hint()); hint != "" {
		problem.Remedy("(%s)", hint)
	}
	return problem
}

// signalHint explains the signals that come without a message, also as a shell passes them on.
func signalHint(status spec.Status) string {
	const sigkill, sigpipe, shellOffset = 9, 13, 128
	switch {
	case runtime.GOOS == "windows":
		return ""
	case status.Signal == sigpipe, status.Code == shellOffset+sigpipe:
		return "A program wrote to a closed pipe, as when head ends a pipeline early."
	case status.Signal == sigkill, status.Code == shellOffset+sigkill:
		return "This adapter did not send that SIGKILL. The system does when the machine or a container runs out of memory."
	default:
		return ""
	}
}

// systemLimitMet recognises the limits that the kernel enforces by failing a call, from how the command then ended.
func systemLimitMet(command spec.Command, status spec.Status, stderr string) string {
	mentions := func(errno syscall.Errno, name string) bool {
		return strings.Contains(strings.ToLower(stderr), errno.Error()) || strings.Contains(stderr, name)
	}
	switch {
	case command.FileBytes > 0 && (status.Code == exitFileTooLarge || 128+int(status.Signal) == exitFileTooLarge || mentions(syscall.EFBIG, "EFBIG")):
		return spec.FileSizeMB
	case command.OpenFiles > 0 && mentions(syscall.EMFILE, "EMFILE"):
		return spec.OpenFiles
	default:
		return ""
	}
}

// explainClaim fails a run that exited with 0, if its own result says so.
func explainClaim(claimed shared.Result, hint func() string) *fault.Fault {
	reported := func(format string, args ...any) *fault.Fault {
		problem := fault.New(shared.CodeReportedFailure, format, args...)
		problem.Hint = strings.TrimSpace(hint())
		return problem
	}
	switch {
	case claimed.ErrorMessage != "":
		return reported("%s", claimed.ErrorMessage)
	case claimed.ExitCode != nil && *claimed.ExitCode != 0:
		return reported("The command reported exit code %d in its result.", *claimed.ExitCode)
	case claimed.Signal != "":
		return reported("The command reported signal %s in its result.", claimed.Signal)
	case claimed.TimedOut:
		return reported("The command reported a timeout in its result.")
	default:
		return nil
	}
}

func overLimit(limits spec.ConfigLimits, name string) *fault.Fault {
	return fault.New(shared.CodeLimitExceeded, "The run exceeded %s.", limits.Text(name)).
		Remedy("Raise the limit, or have the job use less.")
}

func plainNumber(n float64) string {
	return strconv.FormatFloat(n, 'f', -1, 64)
}
