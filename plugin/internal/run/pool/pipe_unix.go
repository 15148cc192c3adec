//go:build unix

package pool

import (
	"os"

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
