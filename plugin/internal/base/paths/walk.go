package paths

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// ErrTooMany ends a Walk that has passed one of its limits.
var ErrTooMany = errors.New("there are too many files")

// Walk selects the files that are copied for a confined command. It never leaves its root. Its limits hold for all its
// calls together.
type Walk struct {
	// Private are paths without links. Nothing in them is taken.
	Private []string
	// TakesLinks is false when links are left out. None is followed.
	TakesLinks bool
	// Entries and Bytes are what is left of the limits.
	Entries, Bytes int64
}

// Do visits name and all beneath it, a folder before what it holds. It skips devices, pipes and sockets. skips is
// told whether a name that was found in a folder begins with a dot.
func (w *Walk) Do(
	root *os.Root, name string, skips func(name string, isHidden bool) bool, visit func(string, fs.FileInfo) error,
) error {
	if skips(name, false) {
		return nil
	}
	info, err := root.Lstat(name)
	if err != nil {
		return err
	}
	resolved := filepath.Join(root.Name(), name)
	if w.TakesLinks { // Such a caller's name may lead through a link.
		dir, _ := Real(filepath.Dir(resolved))
		resolved = filepath.Join(dir, filepath.Base(resolved))
	}
	isTaken := info.IsDir() || info.Mode().IsRegular() || w.TakesLinks && info.Mode().Type() == fs.ModeSymlink
	if w.Entries--; Within(resolved, w.Private...) || !isTaken {
		return nil
	}
	if !info.IsDir() {
		w.Bytes -= info.Size()
	}
	if w.Entries < 0 || w.Bytes < 0 {
		return ErrTooMany
	}
	if err := visit(name, info); err != nil || !info.IsDir() {
		return err
	}
	entries, err := fs.ReadDir(root.FS(), name)
	for _, entry := range entries {
		below := path.Join(name, entry.Name())
		if isSkipped := entry.Name()[0] == '.' && skips(below, true); err == nil && !isSkipped {
			err = w.Do(root, below, skips, visit)
		}
	}
	return err
}
