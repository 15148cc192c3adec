//go:build linux && (amd64 || arm64)

package sandbox

import (
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
)

// move is a call of rename or link. The kernel refuses those between two mounts, and each granted path is one.
type move struct {
	from, to fileName
	isLink   bool
	flags    uint64
}

var moveCalls = func() map[uint32]func(arguments) move {
	at := func(isLink bool, a arguments, flags uint64) move {
		return move{pathAt(a[0], a[1], 0), pathAt(a[2], a[3], 0), isLink, uint64(uint32(flags))}
	}
	calls := map[uint32]func(arguments) move{
		unix.SYS_RENAMEAT:  func(a arguments) move { return at(false, a, 0) },
		unix.SYS_RENAMEAT2: func(a arguments) move { return at(false, a, a[4]) },
		unix.SYS_LINKAT:    func(a arguments) move { return at(true, a, a[4]) },
	}
	if runtime.GOARCH == "amd64" {
		const rename, link = 82, 86
		calls[rename] = func(a arguments) move { return move{from: plainPath(a[0], 0), to: plainPath(a[1], 0)} }
		calls[link] = func(a arguments) move { return move{from: plainPath(a[0], 0), to: plainPath(a[1], 0), isLink: true} }
	}
	return calls
}()

// mend does a move that the kernel would refuse only because of how the sandbox is made.
func (m move) mend(c caller, originals map[string]int) (done bool, err error) {
	if !m.isLink && m.flags == 0 {
		if done, err := m.ontoGrantedFile(c, originals); done {
			return true, err
		}
	}
	return m.acrossMounts(c, originals)
}

// ontoGrantedFile saves a file that is a mount of its own, and so cannot be replaced, by copying the new one into it.
func (m move) ontoGrantedFile(c caller, originals map[string]int) (done bool, err error) {
	var opened descriptors
	defer opened.close()
	m.to.flags = unix.AT_SYMLINK_NOFOLLOW
	to := opened.keep(c.open(m.to))
	path, _ := os.Readlink(paths.OfDescriptor(to))
	if _, isGranted := originals[path]; !isGranted || !isRegular(to) || !isOnWritableMount(to) {
		return false, nil
	}
	dir, name, err := c.openParent(m.from)
	dir = opened.keep(dir, err)
	from := opened.keep(unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0))
	if !isRegular(from) || !isOnWritableMount(from) || identify(from).mount != identify(dir).mount ||
		identify(from).file == identify(to).file ||
		isProc(from) {
		return false, nil
	}
	content, err := os.Open(paths.OfDescriptor(from))
	if err != nil {
		return true, err
	}
	defer content.Close()
	if err := paths.Overwrite(paths.OfDescriptor(to), content); err != nil {
		return true, err
	}
	return true, unix.Unlinkat(dir, name, 0)
}

func isRegular(fd int) bool {
	var stat unix.Stat_t
	return unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG
}

// isProc recognises the files that this process can read and the command cannot.
func isProc(fd int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(fd, &stat) != nil || stat.Type == unix.PROC_SUPER_MAGIC
}

// acrossMounts makes a move between two writable mounts in the machine's own tree, where they may be one. It leaves any
// other move to the kernel. Protected paths and their parents are mount points, which cannot be renamed in either tree.
func (m move) acrossMounts(c caller, originals map[string]int) (done bool, err error) {
	var opened descriptors
	defer opened.close()
	var from int
	var fromName string
	switch {
	case m.isLink && m.flags == unix.AT_SYMLINK_FOLLOW:
		from = opened.keep(c.open(m.from))
	case m.isLink && m.flags == 0:
		m.from.flags = unix.AT_SYMLINK_NOFOLLOW
		from = opened.keep(c.open(m.from))
	case !m.isLink && m.flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) == 0:
		from, fromName, err = c.openParent(m.from)
		from = opened.keep(from, err)
	default:
		return false, nil
	}
	to, toName, err := c.openParent(m.to)
	to = opened.keep(to, err)
	if from < 0 || to < 0 || identify(from).mount == identify(to).mount {
		return false, nil
	}
	from, to = opened.keep(onHost(originals, from)), opened.keep(onHost(originals, to))
	switch {
	case from < 0 || to < 0:
		return false, nil
	case m.isLink:
		return true, unix.Linkat(unix.AT_FDCWD, paths.OfDescriptor(from), to, toName, unix.AT_SYMLINK_FOLLOW)
	default:
		return true, unix.Renameat2(from, fromName, to, toName, uint(m.flags))
	}
}

// onHost opens in the machine's tree a file that is on a writable mount of the sandbox.
func onHost(originals map[string]int, inside int) (fd int, err error) {
	path, err := os.Readlink(paths.OfDescriptor(inside))
	if err != nil || !filepath.IsAbs(path) || !isOnWritableMount(inside) {
		return -1, unix.EXDEV
	}
	top := path
	for originals[top] == 0 && top != "/" {
		top = filepath.Dir(top)
	}
	if originals[top] == 0 {
		return -1, unix.EXDEV
	}
	if fd, err = paths.OpenWithoutLinks(originals[top], path[len(top):], unix.O_NOFOLLOW); err != nil {
		return -1, err
	}
	if identify(fd).file != identify(inside).file {
		_ = unix.Close(fd)
		return -1, unix.EXDEV
	}
	return fd, nil
}

type identity struct {
	mount uint64
	file  [3]uint64
}

func identify(fd int) identity {
	var stat unix.Statx_t
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MNT_ID, &stat) != nil {
		stat.Ino = uint64(fd) // So that it is no other descriptor's file.
	}
	return identity{stat.Mnt_id, [3]uint64{uint64(stat.Dev_major), uint64(stat.Dev_minor), stat.Ino}}
}

func isOnWritableMount(fd int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(fd, &stat) == nil && stat.Flags&unix.ST_RDONLY == 0
}

// descriptors are closed together.
type descriptors []int

// keep returns -1 after an error.
func (d *descriptors) keep(fd int, err error) int {
	if err != nil {
		return -1
	}
	*d = append(*d, fd)
	return fd
}

func (d *descriptors) close() {
	for _, fd := range *d {
		_ = unix.Close(fd)
	}
}
