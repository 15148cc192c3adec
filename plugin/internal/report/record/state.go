package record

import (
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// newState is for a run that has succeeded so far, and was given a state file.
func newState(file *rundir.Result) ([]byte, *fault.Fault) {
	const kept = "The old state is kept."
	switch {
	case file == nil:
		return nil, nil
	case file.TooLarge:
		return nil, fault.New(shared.CodeLimitExceeded, "The state file is over the limit of 1 MiB. %s", kept)
	case file.Problem != "":
		return nil, fault.New(shared.CodeInvalidResult, "The state file %s. %s", file.Problem, kept)
	case !file.Exists:
		return nil, fault.New(shared.CodeInvalidResult, "The state file was deleted. %s", kept).Remedy("To start anew, leave it empty.")
	default:
		return append([]byte{}, file.Data...), nil
	}
}
