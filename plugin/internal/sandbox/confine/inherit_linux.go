package confine

import (
	"cmp"
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/identity"
)

// TakeStreams makes three descriptors the standard streams of this process, for the command to inherit.
func TakeStreams(descriptors []int, user *identity.User) error {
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

// LowerLimits gives this process the command's limits, for it to inherit.
func LowerLimits(command job.Command) error {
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
