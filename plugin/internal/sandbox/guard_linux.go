//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// guard is what answers for a basic sandbox.
type guard struct {
	listener
	spec.Sandbox
	outside Outside
	// started is when the run began, by the clock that files are stamped with.
	started  time.Time
	hasEnded atomic.Bool

	mu      sync.Mutex
	copies  copies
	servers servers
}

// Guard decides the system calls of a basic sandbox that Landlock cannot, until the run's last process is gone. judge
// gets a process as kill(2) spells it, and returns nil or the errno to fail with.
//
// Guard needs a goroutine of its own that has the command's file permissions.
func Guard(fd int, sandbox spec.Sandbox, outside Outside, judge func(target int) error) {
	g := &guard{listener: listener(fd), Sandbox: sandbox, outside: outside, started: fileTime()}
	g.copies.byID = map[fileID]*copied{}
	takeFileUser()
	g.serve(func(q question) {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.decide(q, judge)
	})
	g.hasEnded.Store(true)
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, own := range g.copies.byID {
		g.copies.drop(own)
	}
	g.servers.close()
}

// takeFileUser makes the thread's file user its effective one for good, which is whom a Unix socket's peer sees.
func takeFileUser() {
	const unchanged = ^uintptr(0)
	runtime.LockOSThread()
	uid, _ := unix.SetfsuidRetUid(-1)
	gid, _ := unix.SetfsgidRetGid(-1)
	if uid != unix.Geteuid() {
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESGID, unchanged, uintptr(gid), unchanged)
		_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(uid), unchanged)
	}
}

func (g *guard) decide(q question, judge func(target int) error) {
	c := caller(q.thread)
	answer := func(value int, err error) { g.reply(q, value, err) }
	switch decode, isMetadata := metadataCalls[q.call]; {
	case isMetadata:
		answer(0, decode(q.args).perform(c, g.Write))
	case inspections[q.call].look != nil:
		answer(inspections[q.call].perform(c, g, q.args))
	case q.call == unix.SYS_INOTIFY_INIT1:
		answer(g.copies.newInotify(g.listener, q, q.args[0]))
	case q.call == inotifyInitAMD64 && runtime.GOARCH == "amd64":
		answer(g.copies.newInotify(g.listener, q, 0))
	case q.call == unix.SYS_SOCKET:
		answer(g.newSocket(q))
	case q.call == unix.SYS_BIND:
		g.bind(q)
	case q.call == unix.SYS_LISTEN:
		answer(0, g.listen(q))
	case q.call == unix.SYS_CONNECT:
		g.connect(q)
	case slices.Contains(imitatedCalls, q.call):
		g.imitateUDP(q)
	default:
		// A process id is in a register, where it cannot be changed.
		if err := judge(q.process()); err != nil {
			answer(0, err)
		} else {
			g.proceed(q)
		}
	}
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
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_RECV,
			uintptr(unsafe.Pointer(&q))); errno == 0 {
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

// addition is struct seccomp_notif_addfd.
type addition struct {
	id                            uint64
	flags, source, target, access uint32
}

// add gives the caller a descriptor, and returns its number there.
func (l listener) add(a addition) (int, error) {
	for {
		number, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), unix.SECCOMP_IOCTL_NOTIF_ADDFD,
			uintptr(unsafe.Pointer(&a)))
		if errno == 0 {
			return int(number), nil
		} else if errno != unix.EINTR {
			return -1, errno
		}
	}
}
