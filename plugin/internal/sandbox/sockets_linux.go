//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bytes"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
)

// listen keeps a socket that was handed in from becoming a server on the machine's network.
func (in inside) listen(c caller, a arguments) error {
	socket, err := c.getFD(in.Kernel, a[0])
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if isForeign(socket) {
		return unix.EACCES
	}
	return unix.Listen(socket, int(int32(a[1])))
}

func networkOf(socket int) uint64 {
	cookie, _ := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	return cookie
}

var ownNetwork = sync.OnceValue(func() uint64 {
	socket, _ := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	defer unix.Close(socket)
	return networkOf(socket)
})

// isForeign recognises a socket of the machine's network.
func isForeign(socket int) bool { return ownNetwork() == 0 || networkOf(socket) != ownNetwork() }

// connect decides about every connect, because seccomp cannot see a socket's family. What may block gets a goroutine.
func (in inside) connect(l listener, q question) {
	c := caller(q.thread)
	address, err := c.readAddress(q.args[1], q.args[2])
	if err != nil {
		l.reply(q, 0, err)
		return
	}
	name, _, _ := bytes.Cut(address[familyBytes:], []byte{0})
	isUnix := isUnixAddress(address)
	if isUnix && !in.GuardsConnect() { // Landlock judges it, and forbids TCP should the caller swap the socket.
		l.proceed(q)
		return
	}
	socket, err := c.getFD(in.Kernel, q.args[0])
	if err != nil {
		l.reply(q, 0, err)
		return
	}
	protocol, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	perform := func() error { return connectRaw(socket, address) }
	switch {
	case in.Connect != nil && (protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_MPTCP):
		perform = in.connectTCP(l, q, socket, address)
	case isUnix && (len(name) > 0 || !in.OwnNetwork):
		// An abstract name has no path, and belongs to the network namespace.
		file, err := openOwnSocket(c, string(name), in.Started, isOnWritableMount)
		perform = func() error {
			if err != nil {
				return err
			}
			defer unix.Close(file)
			return unix.Connect(socket, &unix.SockaddrUnix{Name: paths.OfDescriptor(file)})
		}
	}
	go func() {
		err := perform()
		_ = unix.Close(socket)
		l.reply(q, 0, err)
	}()
}

func connectRaw(socket int, address []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&address[0])),
		uintptr(len(address))); errno != 0 {
		return errno
	}
	return nil
}

// openOwnSocket takes a socket for the run's own if it was made during the run, in a place where the run may write.
func openOwnSocket(c caller, path string, started time.Time, isWritable func(fd int) bool) (fd int, err error) {
	if path == "" {
		return -1, unix.EACCES
	}
	if fd, err = c.openPath(plainPath(0, 0), path); err != nil {
		return -1, err
	}
	var stat unix.Statx_t
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat)
	if err != nil || !isWritable(fd) || time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).Before(started) {
		_ = unix.Close(fd)
		return -1, unix.EACCES
	}
	return fd, nil
}
