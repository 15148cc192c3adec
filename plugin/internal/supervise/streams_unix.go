//go:build unix

package supervise

import (
	"cmp"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// maxPipeBytes is the most that an unprivileged process can make a pipe hold.
const maxPipeBytes = 1 << 20

// readRemainder reads what a pipe holds now, without waiting for more.
func readRemainder(pipe *os.File, buffer []byte, pass func(n int)) {
	raw, err := pipe.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Control(func(fd uintptr) {
		for total := 0; total <= maxPipeBytes; {
			n, _ := unix.Read(int(fd), buffer)
			if n <= 0 {
				return
			}
			total += n
			pass(n)
		}
	})
}

// reportActivity returns a pipe that gets a byte for each read of output. From it the supervisor, which the output does
// not pass, keeps the idle clock. A full pipe drops the byte, so a frozen supervisor blocks nothing.
func (o *output) reportActivity() (readEnd *os.File, err error) {
	readEnd, writeEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.activity = []*os.File{readEnd, writeEnd}
	fd := rawFD(writeEnd)
	o.onOutput = func() { _, _ = unix.Write(fd, []byte{0}) }
	return readEnd, nil
}

// rawFD leaves the file non-blocking.
func rawFD(file *os.File) (fd int) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(descriptor uintptr) { fd = int(descriptor) })
	}
	return fd
}

// blockingFD makes the file blocking, as programs expect of their output.
func blockingFD(file *os.File) int { return int(file.Fd()) }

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
		err = cmp.Or(unix.IoctlSetTermios(int(theirs.Fd()), setTermios, settings),
			pty.Setsize(theirs, &pty.Winsize{Rows: 40, Cols: 120}))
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

const (
	endOfInput = "\x04"
	// typingInterval is how long a read of the terminal waits to learn that nobody types.
	typingInterval = 20 * time.Millisecond
	// A program that polls the terminal cannot be seen to wait. It gets a Ctrl-D at every so many intervals.
	intervalsForPollers = 10
)

// eofWriter makes every read of a terminal meet the end of input, so that a prompt fails instead of hanging.
type eofWriter struct {
	own, theirs int
	// probe is their side again, without blocking.
	probe int
	ticks int
}

func typeEndOfInput(own, theirs *os.File) (stop func()) {
	t := eofWriter{own: rawFD(own), theirs: rawFD(theirs)}
	// Without it, all seem to poll.
	t.probe, _ = unix.Open(theirs.Name(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	stopped := make(chan struct{})
	var typing sync.WaitGroup
	typing.Go(func() {
		defer unix.Close(t.probe)
		for {
			select {
			case <-stopped:
				return
			case <-time.After(typingInterval):
				t.answer()
			}
		}
	})
	return func() {
		close(stopped)
		typing.Wait()
	}
}

func (t *eofWriter) answer() {
	settings, err := unix.IoctlGetTermios(t.theirs, getTermios)
	if err != nil {
		return
	}
	// Linux refuses even an empty read while another waits.
	_, err = unix.Read(t.probe, nil)
	isRead := errors.Is(err, unix.EAGAIN)
	t.ticks++
	switch {
	case isRead && settings.Lflag&unix.ICANON != 0:
		_, _ = unix.Write(t.own, []byte(endOfInput))
	case isRead:
		t.endRawRead(settings)
	case t.ticks%intervalsForPollers == 0:
		// Left there, it would be a character to a program that then asks for single keys.
		_, _ = unix.Write(t.own, []byte(endOfInput))
		time.Sleep(time.Millisecond)
		flushInput(t.theirs)
	}
}

// endRawRead is for a program that reads single keys, to which Ctrl-D is just another. Its read returns nothing once
// it need not wait for any, and a stop makes it start again under that rule.
func (t *eofWriter) endRawRead(settings *unix.Termios) {
	settings.Cc[unix.VMIN], settings.Cc[unix.VTIME] = 0, 0
	group, err := unix.IoctlGetInt(t.own, unix.TIOCGPGRP)
	if err == nil && group > 1 && unix.IoctlSetTermios(t.theirs, setTermios, settings) == nil {
		_, _ = unix.Kill(-group, unix.SIGSTOP), unix.Kill(-group, unix.SIGCONT)
	}
}
