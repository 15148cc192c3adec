//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// place is a descriptor of the caller's, with all that goes with it.
type place struct {
	fd, flags int
	// own is the guard's copy of the socket that it holds now.
	own      int
	watchers []watcher
}

// watcher is an epoll set that has the descriptor. It would go on watching the old socket.
type watcher struct {
	set   int
	event unix.EpollEvent
}

func (c caller) placeOf(kernel spec.Kernel, fd, socket int) place {
	p := place{fd: fd, own: socket}
	info, _ := os.ReadFile(process.ProcPath(int(c), fmt.Sprint("fdinfo/", fd)))
	_, flags, _ := strings.Cut(string(info), "flags:")
	_, _ = fmt.Sscanf(flags, "%o", &p.flags)
	var stat unix.Stat_t
	if p.flags&unix.O_NONBLOCK == 0 || unix.Fstat(socket, &stat) != nil {
		return p
	}
	dir := process.ProcPath(int(c), "fd")
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if target, _ := os.Readlink(dir + "/" + entry.Name()); target != "anon_inode:[eventpoll]" {
			continue
		}
		info, _ := os.ReadFile(process.ProcPath(int(c), "fdinfo/"+entry.Name()))
		for line := range strings.Lines(string(info)) {
			var w watcher
			var watched int
			var data uint64
			if !strings.Contains(line, fmt.Sprintf(" ino:%x ", stat.Ino)) {
				continue
			}
			if _, err := fmt.Sscanf(line, "tfd: %d events: %x data: %x", &watched, &w.event.Events, &data); err != nil ||
				watched != fd {
				continue
			}
			w.event.Fd, w.event.Pad = int32(data), int32(data>>32)
			number, _ := strconv.ParseUint(entry.Name(), 10, 31)
			if set, err := c.getFD(kernel, number); err == nil {
				w.set = set
				p.watchers = append(p.watchers, w)
			}
		}
	}
	return p
}

func (p place) close() {
	for _, w := range p.watchers {
		_ = unix.Close(w.set)
	}
}

func (p place) fill(l listener, q question, socket int) error {
	if err := unix.SetNonblock(socket, p.flags&unix.O_NONBLOCK != 0); err != nil {
		return err
	}
	add := addition{q.id, unix.SECCOMP_ADDFD_FLAG_SETFD, uint32(socket), uint32(p.fd), uint32(p.flags & unix.O_CLOEXEC)}
	if _, err := l.add(add); err != nil {
		return err
	}
	var err error
	for _, w := range p.watchers {
		err = errors.Join(err, w.follow(p.own, socket, p.fd))
	}
	return err
}

// follow puts the socket in the place of the old one in the set, which would report a hang-up for as long as any copy
// of that is open. A set knows a file by its number too, so this takes a table of descriptors in which each can have
// the caller's.
func (w watcher) follow(old, socket, fd int) error {
	done := make(chan unix.Errno, 1)
	go func() {
		runtime.LockOSThread() // Never unlocked, so that the table ends with the thread.
		call := func(number, a, b, c uintptr, d unsafe.Pointer) (uintptr, unix.Errno) {
			result, _, errno := unix.RawSyscall6(number, a, b, c, uintptr(d), 0, 0)
			return result, errno
		}
		if _, errno := call(unix.SYS_UNSHARE, unix.CLONE_FILES, 0, 0, nil); errno != 0 {
			done <- errno
			return
		}
		// The number may be that of the set or a socket, or of a descriptor that Go needs on this thread.
		aside := func(file int) (uintptr, unix.Errno) {
			return call(unix.SYS_FCNTL, uintptr(file), unix.F_DUPFD, uintptr(fd+1), nil)
		}
		set, _ := aside(w.set)
		from, _ := aside(old)
		to, _ := aside(socket)
		displaced, isFree := aside(fd)
		_, _ = call(unix.SYS_DUP3, from, uintptr(fd), 0, nil)
		_, _ = call(unix.SYS_EPOLL_CTL, set, unix.EPOLL_CTL_DEL, uintptr(fd), nil)
		_, _ = call(unix.SYS_DUP3, to, uintptr(fd), 0, nil)
		_, errno := call(unix.SYS_EPOLL_CTL, set, unix.EPOLL_CTL_ADD, uintptr(fd), unsafe.Pointer(&w.event))
		if isFree == 0 {
			_, _ = call(unix.SYS_DUP3, displaced, uintptr(fd), 0, nil)
		}
		done <- errno
	}()
	if errno := <-done; errno != 0 {
		return errno
	}
	return nil
}
