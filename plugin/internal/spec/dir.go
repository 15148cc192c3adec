package spec

import (
	"bytes"
	"io"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
)

// The names in the directory.
const (
	ContextName  = "context.json"
	ResultName   = "result.json"
	ProgressName = "progress"
	StdinName    = "stdin"
	StateName    = "state"
	OutputName   = "output"
	// HomeName holds a sandboxed command's HOME.
	HomeName = "home"
	// RootsName holds the certificates that a command with brokered keys trusts.
	RootsName = "ca-certificates.pem"
)

// Dir says what to create.
type Dir struct {
	Path  string
	Owner *process.User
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
func (d Dir) HasStdin() bool { return d.Has(StdinName) }

// Has reports whether the command is given a file of that name.
func (d Dir) Has(name string) bool {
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

// Copy is a file of the host's, which need not fit in memory. It alone is opened with the plugin's permissions.
type Copy struct{ Name, From string }

// MaxResultBytes is the most that a result file or a state file may hold.
const MaxResultBytes = 1 << 20

// ResultFile is what the command left under ResultName or StateName. All is empty if it left nothing.
type ResultFile struct {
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
