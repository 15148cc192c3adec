//go:build unix

package relay

import (
	"net"

	"golang.org/x/sys/unix"
)

// hasPending reports whether a connection waits to be accepted.
func hasPending(listener *net.TCPListener) (pending bool) {
	if raw, err := listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			pending = ready > 0
		})
	}
	return pending
}
