//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// question is struct seccomp_notif.
type question struct {
	id        uint64
	thread, _ uint32
	call, _   uint32
	_         uint64
	args      arguments
}

type arguments [6]uint64

// answer is struct seccomp_notif_resp.
type answer struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// Guard decides the system calls that Landlock cannot, until the run's last process is gone. judge gets a process as
// kill(2) spells it, and returns nil or the errno to fail with.
//
// Guard acts for the command, so it needs a goroutine of its own that has the command's file permissions.
func Guard(listener int, spec Spec, judge func(target int) error) {
	runtime.LockOSThread() // Never unlocked, so that the weakened thread ends with the goroutine.
	if dropCapabilities() != nil {
		return
	}
	// Since Linux 6.6, this hands the processor straight over and back.
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for {
		watch := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(watch, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if watch[0].Revents&unix.POLLIN == 0 {
			return
		}
		var q question
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&q))); errno != 0 {
			continue // The caller died or was interrupted.
		}
		a := q.decide(spec.Write, judge)
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&a)))
	}
}

func (q question) decide(writable []string, judge func(target int) error) answer {
	var err error
	if decode, isMetadata := metadataCalls[q.call]; isMetadata {
		// The caller could swap its path or descriptor once they were judged, so its own call never goes on.
		err = decode(q.args).perform(caller(q.thread), writable)
	} else if err = judge(q.process()); err == nil {
		// A process id is in a register, where it cannot be changed.
		return answer{id: q.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	}
	errno, named := errors.AsType[unix.Errno](err)
	if err != nil && !named {
		errno = unix.EACCES
	}
	return answer{id: q.id, errno: -int32(errno)}
}

// process returns the one that the call is aimed at.
func (q question) process() int {
	switch q.call {
	case unix.SYS_FCNTL:
		return int(int32(q.args[2]))
	case unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_SET:
		return int(int32(q.args[1]))
	default:
		return int(int32(q.args[0]))
	}
}
