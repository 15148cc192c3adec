package mounts

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// sshIncludes holds files that ssh refuses unless they are root's, which no file is in the namespace of another user.
const sshIncludes = "/etc/ssh/ssh_config.d"

func (r *Root) addGrants(spec sandbox.Spec) error {
	for _, view := range spec.Views {
		if err := r.bind(view.Source, view.Path, 0, 0); err != nil {
			return err
		}
	}
	for _, m := range layout(spec) {
		if err := r.add(m); err != nil {
			return err
		}
	}
	for _, link := range spec.Links {
		if spec.CanRead(link.Path) || paths.Within(link.Path, "/proc") {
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

func (r *Root) add(m mount) error {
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
	case paths.Within(m.path, "/dev/pts", "/dev/ptmx", "/dev/mqueue"), paths.Within(m.path, "/proc") && (m.access == readOnly || !isMachineFact(m.path)):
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
func (r *Root) bind(source, target string, attributes, openFlags uint64) error {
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
func (r *Root) bindOwn(source, target string) error {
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

func (r *Root) hide(path string) error {
	cover := closedFile
	if info, err := os.Lstat("." + path); err == nil && info.IsDir() {
		cover = closedDir
	}
	return r.bindOwn("/dev/"+cover, path)
}

// empty lays a small file system over a directory, to hold only mount points.
func (r *Root) empty(path string) error {
	point, err := paths.OpenWithoutLinks(r.own, path, 0)
	if err != nil {
		return failed(path, err)
	}
	defer unix.Close(point)
	return failed(path, unix.Mount("tmpfs", paths.OfDescriptor(point), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777,size=4k,nr_inodes=16"))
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
func (r *Root) makePoint(path string, isDir bool) (fd int, err error) {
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

func (r *Root) makeDir(path string) (fd int, err error) {
	if fd, err = paths.OpenWithoutLinks(r.own, path, 0); errors.Is(err, unix.ENOENT) {
		return r.makePoint(path, true)
	}
	return fd, err
}
