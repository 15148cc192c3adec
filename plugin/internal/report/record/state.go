package record

import (
	"fmt"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// databaseParts are the endings of files in which SQLite, DuckDB and dbm keep data that the main file lacks.
var databaseParts = []string{"-wal", "-journal", ".wal", ".db", ".dat", ".dir", ".pag"}

func isDatabasePart(name string) bool {
	return slices.Contains(databaseParts, strings.TrimPrefix(name, rundir.StateName))
}

// newState is for a run that has succeeded so far, and was given a state file.
func (r *Record) newState(file *rundir.Result) ([]byte, *fault.Fault) {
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
	case slices.ContainsFunc(file.Beside, isDatabasePart):
		return nil, fault.New(shared.CodeInvalidResult, "A part of the state is in %s, beside the state file, and only that one file is saved. %s",
			file.Beside[slices.IndexFunc(file.Beside, isDatabasePart)], kept).
			Remedy("Close the database before the script ends, and use one that is a single file.")
	}
	if strays := slices.DeleteFunc(file.Beside, r.files.wasAttached); len(strays) > 0 {
		r.LeaveOut(fmt.Sprintf("Only the state file is saved, and not what was left beside it: %s.", strings.Join(strays, ", ")))
	}
	return append([]byte{}, file.Data...), nil
}
