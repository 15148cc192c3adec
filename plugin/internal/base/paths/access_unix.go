//go:build unix

package paths

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// MayRead goes by the permissions that this thread has for files.
func MayRead(path string) bool { return may(path, unix.R_OK) }

// MayWrite is MayRead for writing.
func MayWrite(path string) bool { return may(path, unix.W_OK) }

// MayExecute is MayRead for running a program, or entering a directory.
func MayExecute(path string) bool { return may(path, unix.X_OK) }

func may(path string, access uint32) bool {
	return unix.Faccessat(unix.AT_FDCWD, path, access, unix.AT_EACCESS) == nil
}

// CheckOwn returns an error unless the path is a directory of this user's, and no link.
func CheckOwn(dir string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(dir, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR || int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("%s is not a directory of this user's; remove it, or give the host another TMPDIR", dir)
	}
	return nil
}
