package sandbox

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// The confine helper drops to a user, enters the basic sandbox, lowers its limits, and then becomes
// the command. Confining a thread of the supervisor would be faster, but would put its memory inside the sandbox.

// confineMain takes over the process if it was started as this helper. Otherwise it returns at once.
func confineMain() {
	supervisor := process.Confine.Adopt()
	if supervisor == nil {
		return
	}
	runtime.LockOSThread() // The sandbox applies to this thread, which exec then makes the only one.
	var order HelperOrder
	if supervisor.Receive(&order) == nil && supervisor.Send(HelperReport{}) == nil && supervisor.Receive(&order) == nil {
		_ = supervisor.Send(HelperReport{Failure: become(*order.Command, supervisor)})
	}
	os.Exit(1)
}

// become returns only if the command could not be executed.
func become(command spec.Command, supervisor *process.Channel) *spec.StartFailure {
	if err := takeStreams(supervisor.TakeDescriptors(), command.User); err != nil {
		return spec.FailedAt(spec.StageSetup, err)
	}
	if command.Terminal {
		if err := unix.IoctlSetInt(unix.Stdout, unix.TIOCSCTTY, 0); err != nil {
			return spec.FailedAt(spec.StageSetup, err)
		}
	}
	if err := command.User.Become(); err != nil {
		return spec.FailedAt(spec.StageConfine, err)
	}
	if err := os.Chdir(command.Cwd); err != nil {
		return spec.FailedAt(spec.StageSetup, err)
	}
	if command.Sandbox != nil {
		listener, err := enter(*command.Sandbox)
		if err == nil {
			err = supervisor.Send(HelperReport{}, listener)
		}
		if err != nil {
			return spec.FailedAt(spec.StageConfine, err)
		}
	}
	if err := lowerLimits(command); err != nil {
		return spec.FailedAt(spec.StageConfine, err)
	}
	prepareSignals(command)
	return spec.FailedAt(spec.StageExec,
		process.StartCommand(func() error { return syscall.Exec(command.Path, command.Args, command.Env) }))
}

// takeStreams makes three descriptors the standard streams of this process, for the command to inherit.
func takeStreams(descriptors []int, user *process.User) error {
	if len(descriptors) != 3 {
		return unix.EMFILE
	}
	for stream, fd := range descriptors {
		if err := cmp.Or(unix.Dup3(fd, stream, 0), unix.Close(fd)); err != nil {
			return err
		}
	}
	if user == nil {
		return nil
	}
	// Writing to /dev/stderr opens the pipe anew, which takes permission.
	var input unix.Stat_t
	if unix.Fstat(unix.Stdin, &input) == nil && input.Mode&unix.S_IFMT == unix.S_IFIFO {
		_ = unix.Fchown(unix.Stdin, user.UID, user.GID)
	}
	return errors.Join(unix.Fchown(unix.Stdout, user.UID, user.GID), unix.Fchown(unix.Stderr, user.UID, user.GID))
}

// lowerLimits gives this process the command's limits, for it to inherit.
func lowerLimits(command spec.Command) error {
	return errors.Join(lowerLimit(unix.RLIMIT_FSIZE, command.FileBytes), lowerLimit(unix.RLIMIT_NOFILE, command.OpenFiles))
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
