package rundir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// MaxResultBytes is the most that a result file or a state file may hold.
const MaxResultBytes = 1 << 20

// Result is what the command left under ResultName or StateName. All is empty if it left nothing.
type Result struct {
	// Exists is true when the file was read into Data, which may be empty.
	Exists   bool
	Data     []byte
	TooLarge bool
	// Deleted is true when there is no file, and the directory was removed or emptied during the run.
	Deleted bool
	// Beside names the files that the command left next to the state file, and that are not empty.
	Beside []string
	// Problem completes "The file ...".
	Problem string
}

// ReadResult expects that the command may have put a link, a pipe or a device in place of the file or its directory.
func (d Dir) ReadResult() (result Result) {
	_ = d.Owner.Do(func() { result = d.read(ResultName) }) // Create has shown that this works.
	return result
}

// ReadState is ReadResult for the state file. It returns nil if the command was given none.
func (d Dir) ReadState() (state *Result) {
	if d.has(StateName) {
		_ = d.Owner.Do(func() {
			state = new(d.read(StateName))
			state.Beside = d.strays()
		})
	}
	return state
}

// strays lists the first entries that the command has added, those named after the state file first.
func (d Dir) strays() []string {
	const most = 20
	var named, others []string
	entries, _ := os.ReadDir(d.Path) // Reading the state file says what is wrong.
	for _, entry := range entries {
		name := entry.Name()
		if d.has(name) || slices.Contains(d.Dirs, name) || name == ResultName || name == ProgressName {
			continue
		}
		if info, err := entry.Info(); err != nil || info.Size() == 0 {
			continue
		}
		if strings.HasPrefix(name, StateName) {
			named = append(named, name)
		} else {
			others = append(others, name)
		}
	}
	all := append(named, others...) //nolint:gocritic // named is not used again.
	return all[:min(len(all), most)]
}

func (d Dir) read(name string) Result {
	seen, err := os.Lstat(filepath.Join(d.Path, name))
	if errors.Is(err, fs.ErrPermission) { // The command has closed its directory.
		if dir, _ := os.Lstat(d.Path); dir != nil && dir.IsDir() && os.Chmod(d.Path, 0o700) == nil {
			seen, err = os.Lstat(filepath.Join(d.Path, name))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		_, err := os.Lstat(filepath.Join(d.Path, ContextName))
		return Result{Deleted: errors.Is(err, fs.ErrNotExist)}
	}
	if dir, dirErr := os.Lstat(d.Path); err != nil || dirErr != nil || !dir.IsDir() || !seen.Mode().IsRegular() {
		return Result{Problem: "is not a regular file in the run's directory"}
	}
	file, err := d.openWithoutLinks(name)
	if err != nil {
		return Result{Problem: fmt.Sprintf("cannot be opened (%v)", err)}
	}
	defer file.Close()
	if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) {
		return Result{Problem: "was replaced while it was read"}
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxResultBytes+1))
	switch {
	case err != nil:
		return Result{Problem: fmt.Sprintf("cannot be read (%v)", err)}
	case len(data) > MaxResultBytes:
		return Result{TooLarge: true}
	default:
		return Result{Exists: true, Data: data}
	}
}
