package remote

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// copyList lists what runs have copied from one directory here to one fixed working directory on a target. It is stored
// here, because a pod keeps nothing of its own, and a command there could change it.
type copyList struct {
	path string
	// before is what is stored. after is what the target has once this run's files have arrived.
	before, after []file
}

// CompareWithLastCopy finds the files that were copied to a fixed working directory and have since been deleted here.
// dir is where the lists are stored. It comes after Files.Select.
func (call *Call) CompareWithLastCopy(dir, cwd string) {
	files := &call.Files
	target := call.Target
	key := fmt.Sprintf("%q", []string{target.Name, target.SSH.Destination, cwd, files.root.Name()})
	list := &copyList{path: filepath.Join(dir, fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(key))))}
	stored, _ := os.ReadFile(list.path)
	_ = json.Unmarshal(stored, &list.before) // Without a list, nothing is removed.

	there := map[string]file{}
	for _, old := range list.before {
		info, err := files.root.Lstat(old.Name)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) ||
			err == nil && info.Mode().Type() != old.Mode.Type() {
			call.Header.Deleted = append(call.Header.Deleted, old)
		} else {
			there[old.Name] = old
		}
	}
	for _, file := range files.own {
		there[file.Name] = file
	}
	list.after = slices.SortedFunc(maps.Values(there), func(a, b file) int { return cmp.Compare(a.Name, b.Name) })
	call.copies = list
}

func (l *copyList) save() error {
	if l == nil || slices.Equal(l.before, l.after) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return err
	}
	temporary, err := os.CreateTemp(filepath.Dir(l.path), "new-")
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	if err := errors.Join(json.NewEncoder(temporary).Encode(l.after), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), l.path)
}
