//go:build unix

package transport

import (
	"errors"

	"golang.org/x/sys/unix"
)

// watchHost returns a channel that closes when the host dies, which shows as a hang-up on the pipe of the handshake.
func watchHost() <-chan struct{} {
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		for {
			_, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdout), Events: unix.POLLHUP}}, -1)
			if !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
	return gone
}
