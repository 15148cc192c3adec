// Package rundir is the private directory that exists for one run only. Everything here is done with the permissions of
// the run's user, and trusts nothing that the command could have changed.
package rundir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/identity"
)

// The names in the directory.
const (
	ContextName  = "context.json"
	ResultName   = "result.json"
	ProgressName = "progress"
	StdinName    = "stdin"
	StateName    = "state"
	OutputName   = "output"
)

// Dir says what to create.
type Dir struct {
	Path  string
	Owner *identity.User
	// Files include ContextName.
	Files []File
	// Dirs are empty directories to create in it, parents first. They and Links have relative paths.
	Dirs   []string
	Links  []paths.Link
	Copies []Copy
}

// File is created for its owner alone.
type File struct {
	Name string
	// Parts are written one after another, which spares a large file a copy.
	Parts        [][]byte
	IsExecutable bool
}

// NewFile returns a file of the parts.
func NewFile(name string, parts ...[]byte) File {
	const cheapToCopy = 64 << 10 // A copy of this much takes less time than a further write.
	if file := (File{Name: name, Parts: parts}); file.size() > cheapToCopy {
		return file
	}
	return File{Name: name, Parts: [][]byte{slices.Concat(parts...)}}
}

func (f File) size() (total int) {
	for _, part := range f.Parts {
		total += len(part)
	}
	return total
}

// Size adds up the files.
func (d Dir) Size() (total int) {
	for _, file := range d.Files {
		total += file.size()
	}
	return total
}

// HasStdin reports whether the command is given text to read.
func (d Dir) HasStdin() bool { return d.has(StdinName) }

func (d Dir) has(name string) bool {
	return slices.ContainsFunc(d.Files, func(file File) bool { return file.Name == name })
}

// Stdin reads that text.
func (d Dir) Stdin() io.Reader {
	var parts [][]byte
	for _, file := range d.Files {
		if file.Name == StdinName {
			parts = file.Parts
		}
	}
	return bytes.NewReader(slices.Concat(parts...))
}

// Create makes the directory, and opens the command's standard input. While it copies inputs, which can take minutes,
// it calls goOn again and again, and gives up with any error from that.
func (d Dir) Create(goOn func() error) (stdin *os.File, err error) {
	if err = d.makeTop(); err == nil {
		if denied := d.Owner.Do(func() { stdin, err = d.populate() }); denied != nil {
			return nil, denied
		}
	}
	if err == nil {
		if err = d.copyAll(goOn); err != nil {
			_ = stdin.Close()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("creating the run's private files: %w", err)
	}
	return stdin, nil
}

func (d Dir) populate() (stdin *os.File, err error) {
	for _, name := range d.Dirs {
		if err := os.Mkdir(filepath.Join(d.Path, name), 0o700); err != nil {
			return nil, err
		}
	}
	for _, link := range d.Links {
		if err := os.Symlink(link.Target, filepath.Join(d.Path, link.Path)); err != nil {
			return nil, err
		}
	}
	input := os.DevNull
	for _, file := range d.Files {
		path := filepath.Join(d.Path, file.Name)
		if err := createFile(path, file.Parts); err != nil {
			return nil, err
		}
		if file.IsExecutable {
			if err := os.Chmod(path, 0o700); err != nil {
				return nil, err
			}
		}
		if file.Name == StdinName {
			input = path
		}
	}
	return openFile(input, os.O_RDONLY)
}

func createFile(path string, parts [][]byte) error {
	file, err := openFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	for _, part := range parts {
		if _, err = file.Write(part); err != nil {
			break
		}
	}
	return errors.Join(err, file.Close())
}
