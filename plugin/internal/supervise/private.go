package supervise

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/identity"
)

// MaxResultBytes is the most that a result file may hold.
const MaxResultBytes = 1 << 20

// The names in a private directory that this package reads.
const (
	ResultName = "result.json"
	StdinName  = "stdin"
)

// PrivateDir is the directory that exists for one run only.
type PrivateDir struct {
	Path  string
	Files []File
	// Dirs are empty directories to create in it.
	Dirs []string
}

// File is created with mode 0600.
type File struct {
	Name string
	Data []byte
}

// ResultFile is what the command left under ResultName. All is empty if it left nothing.
type ResultFile struct {
	Data     []byte
	TooLarge bool
	// Problem completes "The result file ...".
	Problem string
}

// create makes the directory as the user, and opens the command's standard input.
func (d PrivateDir) create(user *identity.User) (stdin *os.File, err error) {
	if denied := user.Do(func() { stdin, err = d.populate() }); denied != nil {
		return nil, denied
	}
	if err != nil {
		return nil, fmt.Errorf("creating the run's private files: %w", err)
	}
	return stdin, nil
}

func (d PrivateDir) populate() (stdin *os.File, err error) {
	if err := os.Mkdir(d.Path, 0o700); err != nil {
		return nil, err
	}
	for _, name := range d.Dirs {
		if err := os.Mkdir(filepath.Join(d.Path, name), 0o700); err != nil {
			return nil, err
		}
	}
	input := os.DevNull
	for _, file := range d.Files {
		path := filepath.Join(d.Path, file.Name)
		if err := createFile(path, file.Data); err != nil {
			return nil, err
		}
		if file.Name == StdinName {
			input = path
		}
	}
	return openFile(input, os.O_RDONLY)
}

// finish reads the result file and removes the directory, both as the user.
func (d PrivateDir) finish(user *identity.User) (result ResultFile) {
	_ = user.Do(func() {
		result = d.readResult()
		d.remove()
	})
	return result
}

// readResult trusts nothing: the command may have put a link, a pipe or a device in place of the file or its directory.
func (d PrivateDir) readResult() ResultFile {
	path := filepath.Join(d.Path, ResultName)
	seen, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return ResultFile{}
	}
	if dir, dirErr := os.Lstat(d.Path); err != nil || dirErr != nil || !dir.IsDir() || !seen.Mode().IsRegular() {
		return ResultFile{Problem: "is not a regular file in the run's directory"}
	}
	file, err := d.openWithoutLinks(ResultName)
	if err != nil {
		return ResultFile{Problem: fmt.Sprintf("cannot be opened (%v)", err)}
	}
	defer file.Close()
	if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) {
		return ResultFile{Problem: "was replaced while it was read"}
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxResultBytes+1))
	switch {
	case err != nil:
		return ResultFile{Problem: fmt.Sprintf("cannot be read (%v)", err)}
	case len(data) > MaxResultBytes:
		return ResultFile{TooLarge: true}
	default:
		return ResultFile{Data: data}
	}
}

func createFile(path string, data []byte) error {
	file, err := openFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

func (d PrivateDir) remove() {
	if d.removeUntouched() || os.RemoveAll(d.Path) == nil {
		return
	}
	// Tools such as Go's module cache leave directories that their owner may not write.
	parent, err := os.OpenRoot(filepath.Dir(d.Path))
	if err != nil {
		return
	}
	defer parent.Close()
	_ = fs.WalkDir(parent.FS(), filepath.Base(d.Path), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = parent.Chmod(path, 0o700)
		}
		return nil
	})
	_ = os.RemoveAll(d.Path)
}
