//go:build unix

package pool

import (
	"cmp"
	"os"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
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
