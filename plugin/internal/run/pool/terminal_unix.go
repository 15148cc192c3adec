//go:build unix

package pool

import (
	"cmp"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

const (
	endOfInput = "\x04"
	// typingInterval is how long a read of the terminal waits to learn that nobody types.
	typingInterval = 20 * time.Millisecond
)

// openTerminal returns the two sides of a pseudo-terminal that passes output on as it is, and echoes nothing.
func openTerminal() (own, theirs *os.File, err error) {
	blocking, theirs, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	settings, err := unix.IoctlGetTermios(int(theirs.Fd()), getTermios)
	if err == nil {
		settings.Oflag &^= unix.ONLCR
		settings.Lflag &^= unix.ECHO
		err = cmp.Or(unix.IoctlSetTermios(int(theirs.Fd()), setTermios, settings), pty.Setsize(theirs, &pty.Winsize{Rows: 40, Cols: 120}))
	}
	fd := -1
	if err == nil {
		fd, err = unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	}
	if err != nil {
		_ = theirs.Close()
		return nil, nil, err
	}
	_ = unix.SetNonblock(fd, true) // So that reading it can have a deadline.
	return os.NewFile(uintptr(fd), "terminal"), theirs, nil
}

// typeEndOfInput answers every read of the terminal with Ctrl-D, so that a prompt fails instead of hanging.
func typeEndOfInput(own, theirs *os.File) (stop func()) {
	stopped, input := make(chan struct{}), int32(rawFD(theirs))
	var typing sync.WaitGroup
	typing.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(typingInterval):
			}
			if unread, _ := unix.Poll([]unix.PollFd{{Fd: input, Events: unix.POLLIN}}, 0); unread == 0 {
				_, _ = unix.Write(rawFD(own), []byte(endOfInput))
			}
		}
	})
	return func() {
		close(stopped)
		typing.Wait()
	}
}
