package rundir

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// removalWait is how long a verdict waits for the directory to go.
const removalWait = 100 * time.Millisecond

// RemoveSoon removes the directory, but waits only briefly for that. If it takes longer, pending gets the error later.
func (d Dir) RemoveSoon() (pending <-chan error, err error) {
	done := make(chan error, 1)
	go func() { done <- d.Remove() }()
	timer := time.NewTimer(removalWait)
	defer timer.Stop()
	select {
	case err := <-done:
		return nil, err
	case <-timer.C:
		return done, nil
	}
}

// RemoveIfUnused removes a directory in which the command left nothing of its own, and reports whether it did.
func (d Dir) RemoveIfUnused() (removed bool) {
	_ = d.Owner.Do(func() { removed = d.removeKnownEntries() })
	if removed {
		d.removeParent()
	}
	return removed
}

// Remove removes the directory, whatever is in it.
func (d Dir) Remove() (err error) {
	denied := d.Owner.Do(func() { err = RemoveTree(d.Path) })
	d.removeParent()
	return cmp.Or(denied, err)
}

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
