package paths

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// NewRunDir names a run's directory.
func NewRunDir() string { return filepath.Join(RunsDir(), "paperclip-run-"+rand.Text()[:16]) }

// RunsDir holds the directories of all runs, so that a sandbox can hide them. It is there while any is.
func RunsDir() string {
	temp, _ := filepath.Abs(os.TempDir())
	parent := filepath.Join(temp, runsDirName())
	if err := CheckOwn(parent); err != nil && !errors.Is(err, fs.ErrNotExist) { // Another user has taken the name.
		parent += spareSuffix()
	}
	return parent
}

var spareSuffix = sync.OnceValue(func() string { return "-" + rand.Text()[:8] })

// runsDirName tells apart users who have the same id in different user namespaces.
var runsDirName = sync.OnceValue(func() string {
	name := fmt.Sprint("paperclip-runs-", max(os.Geteuid(), 0))
	const allIDs = "4294967295"
	if ids, err := os.ReadFile("/proc/self/uid_map"); err == nil && !bytes.Contains(ids, []byte(allIDs)) {
		name += fmt.Sprintf("-%x", crc32.ChecksumIEEE(ids))
	}
	return name
})

// RemoveTree needs a few descriptors for a tree of any depth, where os.RemoveAll needs one for each level: it moves
// every directory that it finds up to the top, and empties it there.
func RemoveTree(path string) error {
	if err := os.Remove(path); err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	_ = parent.Chmod(filepath.Base(path), 0o700)
	top, err := parent.OpenRoot(filepath.Base(path))
	_ = parent.Close()
	if err != nil {
		return err
	}
	queue, firstErr := emptyDir(top, ".")
	for ; len(queue) > 0; queue = queue[1:] {
		moved, err := emptyDir(top, queue[0])
		queue, firstErr = append(queue, moved...), cmp.Or(firstErr, err, top.Remove(queue[0]))
	}
	_ = top.Close()
	return cmp.Or(firstErr, os.Remove(path))
}

// emptyDir removes the entries of a directory, and returns the names in top of those that are directories with content.
func emptyDir(top *os.Root, name string) (unfinished []string, firstErr error) {
	const batch = 1024
	dir, err := top.Open(name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	for {
		entries, err := dir.ReadDir(batch)
		if err != nil {
			if errors.Is(err, io.EOF) {
				err = nil
			}
			return unfinished, cmp.Or(firstErr, err)
		}
		for _, entry := range entries {
			path := filepath.Join(name, entry.Name())
			err := top.Remove(path)
			if err != nil && entry.IsDir() {
				if path, err = hoist(top, path); err == nil {
					unfinished = append(unfinished, path)
				}
			}
			firstErr = cmp.Or(firstErr, err)
		}
	}
}

func hoist(top *os.Root, path string) (name string, err error) {
	// Tools such as Go's module cache leave directories that their owner may not write.
	_ = top.Chmod(path, 0o700)
	if filepath.Dir(path) == "." {
		return path, nil
	}
	name = rand.Text()
	return name, top.Rename(path, name)
}
