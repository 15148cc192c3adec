//go:build unix

package supervise

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// openWithoutLinks opens a file for reading, unless it or the directory is a symlink, or it has another name elsewhere.
func (d privateDir) openWithoutLinks(name string) (*os.File, error) {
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

func (d privateDir) open() (fd int, err error) {
	return unix.Open(d.Path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// removeKnownEntries removes a directory that holds only what is expected there, and reports whether it did.
func (d privateDir) removeKnownEntries() bool {
	dir, err := d.open()
	if err != nil {
		return false
	}
	parent, _ := unix.Openat(dir, "..", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0) // It is removed next.
	defer time.AfterFunc(closeDelay, func() { _, _ = unix.Close(dir), unix.Close(parent) })
	for _, file := range d.Files {
		_ = unix.Unlinkat(dir, file.Name, 0)
	}
	budget := maxEmptyDirs
	for _, name := range d.Dirs {
		if !strings.Contains(name, "/") {
			d.removeIfBare(dir, name, &budget)
		}
	}
	if unix.Rmdir(d.Path) == nil {
		return true
	}
	_, _ = unix.Unlinkat(dir, spec.ResultName, 0), unix.Unlinkat(dir, spec.ProgressName, 0)
	return unix.Rmdir(d.Path) == nil
}

// maxEmptyDirs bounds the work that a verdict waits for.
const maxEmptyDirs = 32

// removeIfBare removes a tree that has only directories and the known links, as a sandbox's mount points and home leave
// it.
func (d privateDir) removeIfBare(parent int, path string, budget *int) (removed bool) {
	name := filepath.Base(path)
	if slices.ContainsFunc(d.Links, func(link paths.Link) bool { return link.Path == path }) {
		_, err := unix.Readlinkat(parent, name, make([]byte, 1)) // The command may have saved a file over it.
		return err == nil && unix.Unlinkat(parent, name, 0) == nil
	}
	*budget--
	if *budget < 0 {
		return false
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	dir := os.NewFile(uintptr(fd), path)
	defer time.AfterFunc(closeDelay, func() { _ = dir.Close() })
	if unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) == nil {
		return true
	}
	entries, _ := dir.Readdirnames(maxEmptyDirs)
	return !slices.ContainsFunc(entries,
		func(entry string) bool { return !d.removeIfBare(fd, filepath.Join(path, entry), budget) }) &&
		unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) == nil
}

// closeDelay keeps a removed directory open until the result is on its way. Closing it frees its disk block, which can
// wait for the disk.
const closeDelay = 5 * time.Millisecond
