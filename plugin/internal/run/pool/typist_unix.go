//go:build unix

package pool

import (
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	endOfInput = "\x04"
	// typingInterval is how long a read of the terminal waits to learn that nobody types.
	typingInterval = 20 * time.Millisecond
	// A program that polls the terminal cannot be seen to wait. It gets a Ctrl-D at every so many intervals.
	intervalsForPollers = 10
)

// typist makes every read of a terminal meet the end of input, so that a prompt fails instead of hanging.
type typist struct {
	own, theirs int
	// probe is their side again, without blocking.
	probe int
	ticks int
}

func typeEndOfInput(own, theirs *os.File) (stop func()) {
	t := typist{own: rawFD(own), theirs: rawFD(theirs)}
	t.probe, _ = unix.Open(theirs.Name(), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0) // Without it, all seem to poll.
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

func (t *typist) answer() {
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
func (t *typist) endRawRead(settings *unix.Termios) {
	settings.Cc[unix.VMIN], settings.Cc[unix.VTIME] = 0, 0
	group, err := unix.IoctlGetInt(t.own, unix.TIOCGPGRP)
	if err == nil && group > 1 && unix.IoctlSetTermios(t.theirs, setTermios, settings) == nil {
		_, _ = unix.Kill(-group, unix.SIGSTOP), unix.Kill(-group, unix.SIGCONT)
	}
}
