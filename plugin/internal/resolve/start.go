package resolve

import (
	"cmp"
	"context"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// ExplainStart names the cause when the system refused to start the command.
func (p Plan) ExplainStart(ctx context.Context, failure *spec.StartFailure) *fault.Fault {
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
	if exists, problem := checkDirectory(p.Cwd.Path); !exists {
		return cmp.Or(problem, fault.New(shared.CodeCwdInvalid, "Working directory %s was removed before the command started.", p.Cwd.Path))
	}
	return cmp.Or(p.InspectBinary(),
		fault.New(shared.CodeCommandNotExecutable, "Command %s could not be executed: %s.", p.Program.File, failure.Text).
			Remedy("Check that it is a complete program for this system.%s", p.Limits.Hint()))
}
