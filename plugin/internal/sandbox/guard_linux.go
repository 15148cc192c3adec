//go:build linux && (amd64 || arm64)

package sandbox

import (
	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// Guard decides the system calls of a basic sandbox that Landlock cannot, until the run's last process is gone. judge
// gets a process as kill(2) spells it, and returns nil or the errno to fail with.
//
// Guard needs a goroutine of its own that has the command's file permissions.
func Guard(fd int, spec spec.Sandbox, judge func(target int) error) {
	l := listener(fd)
	l.serve(func(q question) {
		c := caller(q.thread)
		switch decode, isMetadata := metadataCalls[q.call]; {
		case isMetadata:
			l.reply(q, 0, decode(q.args).perform(c, spec.Write))
		case q.call == unix.SYS_LISTEN:
			l.reply(q, 0, listenIfUnix(c, spec.Kernel, q.args))
		case inspections[q.call].look != nil:
			value, err := inspections[q.call].perform(c, spec, q.args)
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
