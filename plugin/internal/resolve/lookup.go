package resolve

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/kballard/go-shellquote"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// This file finds the program that a command names, as a shell would, and says why one cannot run.

// search is where a run looks for programs. Base is its working directory.
type search struct {
	paths.Anchors
	Path string
}

// Find returns the absolute path of the executable file that command names.
func (s search) Find(command string) (string, *fault.Fault) {
	found, problem := s.find(command)
	if problem == nil || problem.Code != shared.CodeCommandNotFound {
		return found, problem
	}
	if words := strings.Fields(command); len(words) > 0 && words[0] != command {
		if _, unknown := s.find(words[0]); unknown == nil || !hasDirectory(words[0]) {
			if len(words) == 1 {
				return "", problem.Remedy("Remove the white space around it.")
			}
			return "",
				problem.Remedy(
					`It looks like a whole command line: put only the program in command and the rest in args, or set "shell": true.`)
		}
	}
	return "", problem
}

func hasDirectory(command string) bool {
	return command == "~" || strings.ContainsAny(command, "/"+string(filepath.Separator))
}

func (s search) find(command string) (string, *fault.Fault) {
	if hasDirectory(command) {
		path := s.Absolute(command)
		if found, problem := executable(path); found != "" || problem != nil {
			return found, problem
		}
		return "", fault.New(shared.CodeCommandNotFound, "Command %q was not found: %s does not exist.", command, path).
			Remedy("Correct command or cwd.")
	}
	var unusable *fault.Fault
	for _, dir := range filepath.SplitList(s.Path) {
		path := filepath.Join(s.Absolute(dir), command)
		found, problem := executable(path)
		if found != "" {
			return found, nil
		}
		// As in a shell, a directory of that name, or one that cannot be searched, hides nothing.
		if problem != nil && unusable == nil && isRegular(path) {
			unusable = problem
		}
	}
	if unusable != nil {
		return "", unusable
	}
	missing := fault.New(shared.CodeCommandNotFound, "Command %q was not found in PATH (%s).", command, s.Path)
	if hasVariable(s.Path) {
		missing.Message += " Nothing in env is expanded, so $PATH or $HOME there is just a name."
		return "", missing.Remedy("Write the directories out.")
	}
	if isRegular(filepath.Join(s.Base, command)) {
		return "", missing.Remedy(`It is in the working directory: write "./%s".`, command)
	}
	return "", missing.Remedy("Install it, give its full path, or set PATH in env.")
}

// hasVariable reports whether a PATH was written as if a shell would expand it.
func hasVariable(path string) bool {
	return slices.ContainsFunc([]string{"$PATH", "${PATH", "%PATH%", "$HOME", "${HOME"},
		func(variable string) bool { return strings.Contains(path, variable) })
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// executable returns the file to run for path, or why it cannot run, or neither if nothing is there.
func executable(path string) (string, *fault.Fault) {
	for _, name := range spellings(path) {
		info, err := os.Stat(name)
		switch {
		case errors.Is(err, fs.ErrPermission):
			return "",
				cannotRun("Command %s cannot be reached: %v.", name,
					fault.Cause(err)).Remedy("Check the permissions of its directories.")
		case err != nil:
			continue
		case info.IsDir():
			return "",
				cannotRun("Command %s is a directory.", name).Remedy("Name the program inside it, and put the directory in cwd.")
		case !info.Mode().IsRegular():
			return "", cannotRun("Command %s is not a regular file.", name).Remedy("Name a program or a script.")
		case paths.MayExecute(name):
			return name, nil
		case info.Mode()&0o111 == 0:
			return "", cannotRun("Command %s has no execute permission.", name).Remedy("Run: chmod +x %s", shellquote.Join(name))
		default:
			return "", cannotRun("Command %s may not be executed by this user.", name).
				Remedy("Check its owner and mode (chmod), and that its file system is not mounted noexec.")
		}
	}
	return "", nil
}

func cannotRun(format string, args ...any) *fault.Fault {
	return fault.New(shared.CodeCommandNotExecutable, format, args...)
}

// checkDirectory reports whether a working directory exists, or else why it can be neither used nor created.
func checkDirectory(path string) (exists bool, problem *fault.Fault) {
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
		return cmp.Or(problem,
			fault.New(shared.CodeCwdInvalid, "Working directory %s was removed before the command started.", p.Cwd.Path))
	}
	return cmp.Or(p.InspectBinary(),
		fault.New(shared.CodeCommandNotExecutable, "Command %s could not be executed: %s.", p.Program.File, failure.Text).
			Remedy("Check that it is a complete program for this system.%s", p.Limits.Hint()))
}
