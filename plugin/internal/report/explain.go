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
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	stderrClueBytes = 4 << 10
	maxCauseBytes   = 500
	// exitFileTooLarge is how a shell passes on SIGXFSZ.
	exitFileTooLarge = 128 + 25
)

// explainStart names the cause when the system refused to start the command.
func explainStart(ctx context.Context, plan resolve.Plan, failure *spec.StartFailure) *fault.Fault {
	switch errno := failure.Errno; {
	case failure.Stage == spec.StageCancelled:
		return fault.Cancelled(ctx, "Cancelled before the command started")
	case errno == syscall.ENOSPC || errno == syscall.EDQUOT:
		return fault.New(shared.CodeSpawnFailed, "The command could not start: %s.", failure.Text).
			Remedy("Free some disk space, or point the host's TMPDIR at another disk.")
	case errno == syscall.EMFILE || errno == syscall.ENFILE:
		return fault.New(shared.CodeSpawnFailed, "The command could not start: %s.", failure.Text).
			Remedy("Raise the host's limit on open files (ulimit -n), or run fewer at once.")
	case failure.Stage == spec.StageConfine:
		return fault.New(shared.CodeSandboxUnavailable, "The command could not be confined: %s.", failure.Text).
			Remedy("Check that the host's container or service allows this.")
	case failure.Stage == spec.StageSetup, errno == syscall.EAGAIN, errno == syscall.ENOMEM:
		return fault.New(shared.CodeSpawnFailed, "The command could not start: %s.", failure.Text).
			Remedy("Check the host's TMPDIR, memory and process limits.")
	}
	// The system reports a vanished directory and a missing loader alike, as a missing command.
	if exists, problem := resolve.CheckDirectory(plan.Cwd.Path); !exists {
		return cmp.Or(problem, fault.New(shared.CodeCwdInvalid, "Working directory %s was removed before the command started.", plan.Cwd.Path))
	}
	return cmp.Or(plan.InspectBinary(),
		fault.New(shared.CodeCommandNotExecutable, "Command %s could not be executed: %s.", plan.Program.File, failure.Text).
			Remedy("Check that it is a complete program for this system.%s", limitsHint(plan.Config)))
}

// explainEnd returns why a started run failed, or nil if it did not.
func explainEnd(ctx context.Context, plan resolve.Plan, outcome spec.Outcome, claimed shared.Result, clues func() (stderr, cause string)) *fault.Fault {
	hint := func() string {
		stderr, _ := clues()
		return refusalHint(plan, outcome.Network, stderr+"\n"+claimed.ErrorMessage) + limitsHint(plan.Config)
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
		limits := plan.Config.Limits.Text(config.MemoryMB, config.Processes, config.CPUSec)
		return fault.New(shared.CodeLimitExceeded, "The run was ended, because /proc hides one of its processes, which therefore cannot be held to %s.", limits).
			Remedy("Mount /proc without hidepid, as with systemd's ProtectProc=default, or remove the limit.")
	case spec.OverMemory:
		return overLimit(plan.Config.Limits, config.MemoryMB)
	case spec.OverProcesses:
		return overLimit(plan.Config.Limits, config.Processes)
	case spec.OverCPU:
		return overLimit(plan.Config.Limits, config.CPUSec)
	case spec.OverOutput:
		return overLimit(plan.Config.Limits, config.OutputMB)
	default:
		return explainExit(plan, outcome, claimed, clues, hint)
	}
}

func explainExit(plan resolve.Plan, outcome spec.Outcome, claimed shared.Result, clues func() (stderr, cause string), hint func() string) *fault.Fault {
	status := *outcome.Status
	if status.Signal == 0 && status.Code == 0 {
		return explainClaim(claimed, hint)
	}
	stderr, cause := clues()
	if limit := systemLimitMet(plan.Job.Command, status, stderr); limit != "" {
		return overLimit(plan.Config.Limits, limit)
	}
	problem := fault.New(shared.CodeExitNonzero, "Process exited with code %d", status.Code)
	if code := uint32(status.Code); runtime.GOOS == "windows" && code > math.MaxInt32 {
		problem.Message = fmt.Sprintf("Process exited with code 0x%08X", code) // A crash, which is looked up by that spelling.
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
		return config.FileSizeMB
	case command.OpenFiles > 0 && mentions(syscall.EMFILE, "EMFILE"):
		return config.OpenFiles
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

func overLimit(limits config.Limits, name string) *fault.Fault {
	return fault.New(shared.CodeLimitExceeded, "The run exceeded %s.", limits.Text(name)).Remedy("Raise the limit, or have the job use less.")
}

// limitsHint reminds the reader of a failure of what may have caused it unseen. It starts with a space, or is empty.
func limitsHint(cfg config.Config) (hint string) {
	for _, name := range []string{config.OpenFiles, config.FileSizeMB} {
		if cfg.Limits[name] > 0 {
			hint += fmt.Sprintf(" It ran under %s.", cfg.Limits.Text(name))
		}
	}
	return hint
}

func plainNumber(n float64) string {
	return strconv.FormatFloat(n, 'f', -1, 64)
}
