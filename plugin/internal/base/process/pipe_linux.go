package process

import (
	"os"

	"golang.org/x/sys/unix"
)

// WidenPipe lets a pipe hold more, so that its two ends wake each other less often. A refusal changes nothing.
func WidenPipe(pipe *os.File, bytes int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, bytes) })
	}
}
