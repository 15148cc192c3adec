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

// openWithoutLinks opens a file for reading, unless it or the directory is a symlink, or it has another name elsewhere.
func (d PrivateDir) openWithoutLinks(name string) (*os.File, error) {
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC
	dirFD, err := d.open()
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

// openFile is os.OpenFile without the five system calls in which that finds out that a file cannot be polled.
func openFile(path string, flag int) (*os.File, error) {
	fd, err := unix.Open(path, flag|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (d PrivateDir) open() (fd int, err error) {
	return unix.Open(d.Path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// removeUntouched removes a directory that holds only what was put there, and reports whether it did.
func (d PrivateDir) removeUntouched() bool {
	dir, err := d.open()
	if err != nil {
		return false
	}
	defer unix.Close(dir)
	for _, file := range d.Files {
		_ = unix.Unlinkat(dir, file.Name, 0)
	}
	return unix.Rmdir(d.Path) == nil
}
