package confine

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// Main takes over the process if it was started as this helper. Otherwise it returns at once.
func Main() {
	supervisor := ipc.Confine.Adopt()
	if supervisor == nil {
		return
	}
	runtime.LockOSThread() // The sandbox applies to this thread, which exec then makes the only one.
	var command job.Command
	if supervisor.Receive(&command) == nil {
		_ = supervisor.Send(Report{become(command, supervisor)})
	}
	os.Exit(1)
}

// become returns only if the command could not be executed.
func become(command job.Command, supervisor *ipc.Channel) *job.StartFailure {
	if user := command.User; user != nil {
		// Writing to /dev/stderr opens the pipe anew, which takes permission.
		err := errors.Join(unix.Fchown(unix.Stdout, user.UID, user.GID), unix.Fchown(unix.Stderr, user.UID, user.GID), user.Become())
		if err != nil {
			return job.FailedAt(job.StageConfine, fmt.Errorf("becoming user %s: %w", user.Name, err))
		}
	}
	if err := os.Chdir(command.Cwd); err != nil {
		return job.FailedAt(job.StageSetup, err)
	}
	if command.Sandbox != nil {
		listener, err := sandbox.Enter(*command.Sandbox)
		if err == nil {
			err = supervisor.Send(Report{}, listener)
		}
		if err != nil {
			return job.FailedAt(job.StageConfine, err)
		}
	}
	if err := errors.Join(lowerLimit(unix.RLIMIT_FSIZE, command.FileBytes), lowerLimit(unix.RLIMIT_NOFILE, command.OpenFiles)); err != nil {
		return job.FailedAt(job.StageConfine, err)
	}
	return job.FailedAt(job.StageExec, ipc.RetryWhileBusy(func() error { return syscall.Exec(command.Path, command.Args, command.Env) }))
}

func lowerLimit(resource int, amount uint64) error {
	if amount == 0 {
		return nil
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(resource, &limit); err != nil {
		return err
	}
	amount = min(amount, limit.Max)
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: amount, Max: amount})
}
