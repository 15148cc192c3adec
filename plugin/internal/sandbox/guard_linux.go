//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// Guard decides the system calls of a basic sandbox that Landlock cannot, until the run's last process is gone. judge
// gets a process as kill(2) spells it, and returns nil or the errno to fail with.
//
// Guard needs a goroutine of its own that has the command's file permissions.
func Guard(fd int, sandbox spec.Sandbox, judge func(target int) error) {
	l := listener(fd)
	l.serve(func(q question) {
		c := caller(q.thread)
		switch decode, isMetadata := metadataCalls[q.call]; {
		case isMetadata:
			l.reply(q, 0, decode(q.args).perform(c, sandbox.Write))
		case q.call == unix.SYS_LISTEN:
			l.reply(q, 0, listenIfUnix(c, sandbox.Kernel, q.args))
		case inspections[q.call].look != nil:
			value, err := inspections[q.call].perform(c, sandbox, q.args)
			l.reply(q, value, err)
		default:
			// A process id is in a register, where it cannot be changed.
			if err := judge(q.process()); err != nil {
				l.reply(q, 0, err)
			} else {
				l.proceed(q)
			}
		}
	})
}

// guardInside is Guard for a namespace sandbox, and runs in its init process. It does for the command what the mounts
// would fail needlessly, and stands in for an older Landlock.
func guardInside(fd int, in inside) {
	l := listener(fd)
	l.serve(func(q question) {
		c := caller(q.thread)
		switch q.call {
		case unix.SYS_CONNECT:
			in.connect(l, q)
		case unix.SYS_LISTEN:
			l.reply(q, 0, in.listen(c, q.args))
		case unix.SYS_UTIMENSAT:
			if touchesDevice(c, q.args) {
				l.reply(q, 0, nil)
			} else {
				l.proceed(q)
			}
		default:
			if done, err := moveCalls[q.call](q.args).mend(c, in.Originals); done {
				l.reply(q, 0, err)
			} else {
				l.proceed(q)
			}
		}
	})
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
	value int64
	errno int32
	flags uint32
}

// listener is the descriptor on which seccomp asks about system calls.
type listener int

// serve takes questions until the run's last process is gone. It acts for the command, so it weakens its goroutine's
// thread for good.
func (l listener) serve(decide func(question)) {
	runtime.LockOSThread() // Never unlocked, so that the thread ends with the goroutine.
	if keepCapabilities(1<<unix.CAP_SYS_PTRACE) != nil {
		return
	}
	// Since Linux 6.6, this hands the processor straight over and back.
	_ = unix.IoctlSetInt(int(l), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for {
		watch := []unix.PollFd{{Fd: int32(l), Events: unix.POLLIN}}
		if _, err := unix.Poll(watch, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if watch[0].Revents&unix.POLLIN == 0 {
			return
		}
		var q question
		// An error means that the caller died or was interrupted.
		if _, _, errno := unix.Syscall(
			unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&q)),
		); errno == 0 {
			decide(q)
		}
	}
}

// proceed lets the caller's own call go on. It could swap a path or a descriptor first, so no judgement may rest on
// those.
func (l listener) proceed(q question) {
	l.send(answer{id: q.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE})
}

// reply ends the call with a result of the guard's.
func (l listener) reply(q question, value int, err error) {
	errno, named := errors.AsType[unix.Errno](err)
	if err != nil && !named {
		errno = unix.EACCES
	}
	l.send(answer{id: q.id, value: int64(max(value, 0)), errno: -int32(errno)})
}

func (l listener) send(a answer) {
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&a)))
}
