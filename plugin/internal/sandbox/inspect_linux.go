//go:build linux && (amd64 || arm64)

package sandbox

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// maxAttributeBytes is the kernel's limit on an extended attribute, and on a list of their names.
const maxAttributeBytes = 64 << 10

// inspection is a call that tells about a file without opening it, which Landlock allows anywhere.
type inspection struct {
	file func(arguments) fileName
	// refusal is for a file that may not be read. ls -l complains of any about an attribute but EOPNOTSUPP.
	refusal unix.Errno
	// look acts on the file that a link of /proc leads to.
	look func(c caller, g *guard, link string, a arguments) (int, error)
}

var inspections = map[uint32]inspection{
	unix.SYS_GETXATTR:          {firstPath(0), unix.EOPNOTSUPP, getAttribute},
	unix.SYS_LGETXATTR:         {firstPath(unix.AT_SYMLINK_NOFOLLOW), unix.EOPNOTSUPP, getAttribute},
	unix.SYS_LISTXATTR:         {firstPath(0), unix.EOPNOTSUPP, listAttributes},
	unix.SYS_LLISTXATTR:        {firstPath(unix.AT_SYMLINK_NOFOLLOW), unix.EOPNOTSUPP, listAttributes},
	unix.SYS_INOTIFY_ADD_WATCH: {watchedPath, unix.EACCES, addWatch},
}

func firstPath(flags uint64) func(arguments) fileName {
	return func(a arguments) fileName { return plainPath(a[0], flags) }
}

func watchedPath(a arguments) fileName {
	if a[2]&unix.IN_DONT_FOLLOW != 0 {
		return plainPath(a[1], unix.AT_SYMLINK_NOFOLLOW)
	}
	return plainPath(a[1], 0)
}

// perform makes the call for the caller, if the file is one that it may read.
func (i inspection) perform(c caller, g *guard, a arguments) (int, error) {
	fd, err := c.open(i.file(a))
	if err != nil {
		return 0, err
	}
	defer unix.Close(fd)
	link := paths.OfDescriptor(fd)
	if name, _ := os.Readlink(link); g.CanRead(name) || slices.Contains(spec.Devices, name) {
		return i.look(c, g, link, a)
	}
	return 0, i.refusal
}

func getAttribute(c caller, _ *guard, link string, a arguments) (int, error) {
	name, err := c.readPath(a[1])
	if err != nil {
		return 0, err
	}
	return c.fill(a[2], a[3], func(buffer []byte) (int, error) { return unix.Getxattr(link, name, buffer) })
}

func listAttributes(c caller, _ *guard, link string, a arguments) (int, error) {
	return c.fill(a[1], a[2], func(buffer []byte) (int, error) { return unix.Listxattr(link, buffer) })
}

// fill passes what get returns to a buffer of the caller's. A size of 0 asks how much there is.
func (c caller) fill(address, size uint64, get func([]byte) (int, error)) (int, error) {
	buffer := make([]byte, min(size, maxAttributeBytes))
	n, err := get(buffer)
	if err != nil || size == 0 {
		return n, err
	}
	return n, c.write(address, buffer[:n])
}

func addWatch(c caller, g *guard, link string, a arguments) (int, error) {
	instance := g.copies.of(c, a[0])
	if instance == nil {
		return 0, unix.EINVAL
	}
	return unix.InotifyAddWatch(instance.fd, link, uint32(a[2])&^unix.IN_DONT_FOLLOW)
}
