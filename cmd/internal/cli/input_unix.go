//go:build unix

package cli

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// hasUnreadInput reports whether stdin is a pipe or a file with data left in it.
func hasUnreadInput() bool {
	info, err := os.Stdin.Stat()
	switch {
	case err != nil:
		return false
	case info.Mode().IsRegular():
		at, err := os.Stdin.Seek(0, io.SeekCurrent)
		return err == nil && at < info.Size()
	default:
		input := []unix.PollFd{{Fd: 0, Events: unix.POLLIN}}
		_, _ = unix.Poll(input, 0)
		return info.Mode()&os.ModeNamedPipe != 0 && input[0].Revents&unix.POLLIN != 0
	}
}
