package launch

import (
	"errors"

	"golang.org/x/sys/unix"
)

// IsAlive reports whether a process that is not a child still runs. A zombie does not: in a container, nobody may reap it.
func IsAlive(pid int) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return !errors.Is(unix.Kill(pid, 0), unix.ESRCH)
	}
	defer unix.Close(fd)
	exited, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	return exited <= 0
}
