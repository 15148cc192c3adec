//go:build unix && !linux

package supervise

import "golang.org/x/sys/unix"

const getTermios, setTermios = unix.TIOCGETA, unix.TIOCSETA

// flushInput leaves a Ctrl-D where it is: here no read can be seen to wait, so it is the only answer that any gets.
func flushInput(int) {}
