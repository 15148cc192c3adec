package sandbox

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// sshIncludes holds files that ssh refuses unless they are root's, which no file is in the namespace of another user.
const sshIncludes = "/etc/ssh/ssh_config.d"

func (r *newRoot) addGrants(sandbox spec.Sandbox) error {
	for _, view := range sandbox.Views {
		if err := r.bind(view.Source, view.Path, 0, 0); err != nil {
			return err
		}
	}
	for _, m := range layout(sandbox) {
		if err := r.add(m); err != nil {
			return err
		}
	}
	for _, link := range sandbox.Links {
		if sandbox.CanRead(link.Path) || paths.Within(link.Path, "/proc") {
			continue
		}
		if dir, err := r.makeDir(filepath.Dir(link.Path)); err == nil {
			_ = unix.Symlinkat(link.Target, dir, filepath.Base(link.Path)) // Another grant may have needed it too.
			_ = unix.Close(dir)
		}
	}
	if os.Geteuid() != 0 {
		return r.hide(sshIncludes)
	}
	return nil
}

func (r *newRoot) add(m mount) error {
	switch {
	case m.access == hidden:
		return r.hide(m.path)
	case m.access == emptied:
		return r.empty(m.path)
	case m.path == "/" || m.path == "/dev":
		// The sandbox keeps its own /proc and terminals.
		entries, _ := os.ReadDir(m.path)
		for _, entry := range entries {
			path := filepath.Join(m.path, entry.Name())
			if target, err := os.Readlink(path); err == nil {
				_ = os.Symlink(target, "."+path)
			} else if err := r.add(mount{path: path, access: m.access}); err != nil {
				return err
			}
		}
		return nil
	case paths.Within(m.path, "/dev/pts", "/dev/ptmx", "/dev/mqueue"),
		paths.Within(m.path, "/proc") && (m.access == readOnly || !isMachineFact(m.path)):
		return nil
	case m.isLink:
		return r.bind(m.path, m.path, unix.MOUNT_ATTR_RDONLY, unix.O_NOFOLLOW)
	case m.access == readOnly:
		return r.bind(m.path, m.path, unix.MOUNT_ATTR_RDONLY, 0)
	default:
		return r.bind(m.path, m.path, 0, 0)
	}
}

// bind shows a path of the machine, unless it is out of reach. The path was judged earlier, and a link swapped in since
// then must not redirect the grant.
func (r *newRoot) bind(source, target string, attributes, openFlags uint64) error {
	fd, err := paths.OpenWithoutLinks(unix.AT_FDCWD, source, openFlags)
	if paths.IsOutOfReach(err) {
		return nil
	}
	if err != nil {
		return failed(source, err)
	}
	if attributes == 0 && (source == target || target != "/tmp") {
		r.Originals[target] = fd
	} else {
		defer unix.Close(fd)
	}
	point, err := paths.OpenWithoutLinks(r.own, target, openFlags)
	if errors.Is(err, unix.ENOENT) {
		point, err = r.makePoint(target, paths.IsDir(fd))
	}
	if err != nil {
		return failed(target, err)
	}
	defer unix.Close(point)
	return failed(target, attach(fd, point, attributes))
}

// bindOwn lays a read-only file of the root over a path, if the sandbox has it.
func (r *newRoot) bindOwn(source, target string) error {
	point, err := paths.OpenWithoutLinks(r.own, target, 0)
	if paths.IsOutOfReach(err) {
		return nil
	}
	if err != nil {
		return failed(target, err)
	}
	defer unix.Close(point)
	fd, err := paths.OpenWithoutLinks(r.own, source, 0)
	if err != nil {
		return failed(target, err)
	}
	defer unix.Close(fd)
	return failed(target, attach(fd, point, unix.MOUNT_ATTR_RDONLY))
}

func (r *newRoot) hide(path string) error {
	cover := closedFile
	if info, err := os.Lstat("." + path); err == nil && info.IsDir() {
		cover = closedDir
	}
	return r.bindOwn("/dev/"+cover, path)
}

// empty lays a small file system over a directory, to hold only mount points.
func (r *newRoot) empty(path string) error {
	point, err := paths.OpenWithoutLinks(r.own, path, 0)
	if err != nil {
		return failed(path, err)
	}
	defer unix.Close(point)
	return failed(path, unix.Mount("tmpfs", paths.OfDescriptor(point), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV,
		"mode=1777,size=4k,nr_inodes=16"))
}

func attach(source, point int, attributes uint64) error {
	const whole = unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
	tree, err := unix.OpenTree(source, "", whole|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	if attributes != 0 {
		if err := unix.MountSetattr(tree, "", whole, &unix.MountAttr{Attr_set: attributes}); err != nil {
			return err
		}
	}
	return unix.MoveMount(tree, "", point, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// makePoint creates a mount point, with the directories above it.
func (r *newRoot) makePoint(path string, isDir bool) (fd int, err error) {
	parent, err := r.makeDir(filepath.Dir(path))
	if err != nil {
		return -1, err
	}
	defer unix.Close(parent)
	name := filepath.Base(path)
	if isDir {
		err = unix.Mkdirat(parent, name, 0o755)
	} else {
		err = unix.Mknodat(parent, name, unix.S_IFREG|0o644, 0)
	}
	if err != nil {
		return -1, err
	}
	return paths.OpenWithoutLinks(parent, "/"+name, 0)
}

func (r *newRoot) makeDir(path string) (fd int, err error) {
	if fd, err = paths.OpenWithoutLinks(r.own, path, 0); errors.Is(err, unix.ENOENT) {
		return r.makePoint(path, true)
	}
	return fd, err
}

type access int

const (
	readOnly access = iota
	writable
	hidden
	emptied
)

// mount is one path of the machine, as the sandbox shows it.
type mount struct {
	path   string
	access access
	// isLink is true when the path itself is a symlink, which the mount keeps in place.
	isLink bool
}

// layout lists the mounts that a spec needs, parents first.
func layout(sandbox spec.Sandbox) []mount {
	planned := map[string]mount{}
	granted := slices.Concat(sandbox.Read, sandbox.Write)
	slices.Sort(granted)
	for _, path := range granted {
		switch above := filepath.Dir(path); {
		case sandbox.CanWrite(path) && (above == path || !sandbox.CanWrite(above)):
			planned[path] = mount{path: path, access: writable}
		case sandbox.CanRead(path) && (above == path || !sandbox.CanRead(above)):
			planned[path] = mount{path: path, access: readOnly}
		}
	}
	protect := func(m mount) {
		planned[m.path] = m
		// A mount point cannot be renamed or removed, so this keeps the path where it is for the next run.
		for above := filepath.Dir(m.path); sandbox.CanWrite(above) && above != "/"; above = filepath.Dir(above) {
			planned[above] = mount{path: above, access: writable}
		}
	}
	for _, link := range sandbox.GuardedLinks {
		if sandbox.CanWrite(filepath.Dir(link.Path)) {
			protect(mount{path: link.Path, isLink: true})
		}
	}
	for _, path := range sandbox.ReadOnly {
		if sandbox.CanWrite(filepath.Dir(path)) && !paths.Within(path, sandbox.Deny...) {
			protect(mount{path: path})
		}
	}
	for _, path := range sandbox.Deny {
		if sandbox.CanRead(filepath.Dir(path)) {
			protect(mount{path: path, access: hidden})
		}
	}
	if sandbox.Runs != "" && sandbox.CanRead(filepath.Dir(sandbox.Runs)) {
		protect(mount{path: sandbox.Runs, access: emptied})
	}
	var ordered []mount
	for _, path := range slices.Sorted(maps.Keys(planned)) {
		ordered = append(ordered, planned[path])
	}
	return ordered
}
