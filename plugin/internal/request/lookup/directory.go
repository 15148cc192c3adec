package lookup

import (
	"os"
	"path/filepath"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Directory reports whether a working directory exists, or else why it can be neither used nor created.
func Directory(path string) (exists bool, problem *fault.Fault) {
	invalid := func(format string, args ...any) (bool, *fault.Fault) {
		return false, fault.New(shared.CodeCwdInvalid, "Working directory %s "+format, append([]any{path}, args...)...).
			Remedy("Set cwd to a directory that this user can enter or create.")
	}
	nearest := path
	for filepath.Dir(nearest) != nearest {
		if _, err := os.Lstat(nearest); err == nil {
			break
		}
		nearest = filepath.Dir(nearest)
	}
	info, err := os.Stat(nearest)
	switch {
	case err != nil:
		return invalid("cannot be reached: %s is a broken link (%v).", nearest, fault.Cause(err))
	case nearest == path && !info.IsDir():
		return invalid("is a file, not a directory.")
	case !info.IsDir():
		return invalid("cannot be created: %s is a file, not a directory.", nearest)
	case !paths.MayExecute(nearest):
		return invalid("cannot be entered: no permission for %s.", nearest)
	case nearest != path && !paths.MayWrite(nearest):
		return invalid("cannot be created: %s is not writable.", nearest)
	}
	return nearest == path, nil
}
