package paths

import (
	"errors"

	"golang.org/x/sys/unix"
)

// OpenWithoutLinks returns an O_PATH descriptor, unless the path has a symlink. With O_NOFOLLOW, its end may be one. An
// absolute path starts at root, unless that is AT_FDCWD.
func OpenWithoutLinks(root int, path string, flags uint64) (fd int, err error) {
	if root != unix.AT_FDCWD {
		path = "." + path
	}
	return unix.Openat2(root, path,
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// hasNoLinks settles in one call what otherwise takes one for each part of a path. False means that it is not known.
func hasNoLinks(path string) bool {
	fd, err := OpenWithoutLinks(unix.AT_FDCWD, path, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return err == nil || errors.Is(err, unix.ENOENT)
}

// IsOutOfReach reports whether a path could not be opened because it is absent, or closed to this user.
func IsOutOfReach(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOTDIR)
}

// IsDir reports whether a descriptor is a directory's.
func IsDir(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}
