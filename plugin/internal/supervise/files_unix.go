//go:build unix

package supervise

import (
	"errors"
	"os"
	"time"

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

// openFile is os.OpenFile without the five system calls in which that finds out that a file cannot be polled.
func openFile(path string, flag int) (*os.File, error) {
	fd, err := unix.Open(path, flag|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}

// removeUntouched removes a directory that holds only what was put there, and reports whether it did.
func (d PrivateDir) removeUntouched() bool {
	dir, err := unix.Open(d.Path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	for _, file := range d.Files {
		_ = unix.Unlinkat(dir, file.Name, 0)
	}
	err = unix.Rmdir(d.Path)
	// The name is gone now. Freeing the directory's disk block, which can be slow, waits for this close.
	time.AfterFunc(time.Millisecond, func() { _ = unix.Close(dir) })
	return err == nil
}
