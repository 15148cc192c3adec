//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// question is struct seccomp_notif.
type question struct {
	id         uint64
	_, _       uint32
	call       int32
	_          uint32
	_          uint64
	parameters [6]uint64
}

// answer is struct seccomp_notif_resp.
type answer struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// GuardSignals decides whom a sandboxed run may signal, on kernels whose Landlock cannot. judge gets a target as
// kill(2) spells it, and returns nil or the errno to fail with. GuardSignals closes the listener and returns once the
// run's last process is gone.
func GuardSignals(listener int, judge func(target int) error) {
	defer unix.Close(listener)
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
		// The target is in a register, so the caller cannot change it after it is judged.
		target := q.parameters[0]
		if q.call == unix.SYS_FCNTL {
			target = q.parameters[2]
		}
		a := answer{id: q.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		if errno, refused := errors.AsType[unix.Errno](judge(int(int32(target)))); refused {
			a = answer{id: q.id, errno: -int32(errno)}
		}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&a)))
	}
}
