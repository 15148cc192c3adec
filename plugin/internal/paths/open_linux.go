package paths

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// OpenWithoutLinks returns an O_PATH descriptor, unless the path has a symlink. With O_NOFOLLOW, its end may be one. An
// absolute path starts at root, unless that is AT_FDCWD.
func OpenWithoutLinks(root int, path string, flags uint64) (fd int, err error) {
	if root != unix.AT_FDCWD {
		path = "." + path
	}
	return unix.Openat2(root, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
}

// OfDescriptor returns a path that leads to an open file.
func OfDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
