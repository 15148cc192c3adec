//go:build unix

package supervise

import (
	"errors"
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

// openWithoutLinks opens dir/name for reading, unless either is a symlink or the file has another name elsewhere.
func openWithoutLinks(dir, name string) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	dirFD, err := unix.Open(dir, flags|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dirFD)
	fd, err := unix.Openat(dirFD, name, flags, 0)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Nlink != 1 {
		_ = unix.Close(fd)
		return nil, errors.New("it is a hard link")
	}
	return os.NewFile(uintptr(fd), name), nil
}
