//go:build unix

package paths

import "golang.org/x/sys/unix"

// MayRead goes by the permissions that this thread has for files.
func MayRead(path string) bool {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK, unix.AT_EACCESS) == nil
}

// MayWrite is MayRead for writing.
func MayWrite(path string) bool {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS) == nil
}
