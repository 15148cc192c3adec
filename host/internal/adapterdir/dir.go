// Package adapterdir is the layout of an adapters directory:
//
//	paperclip-adapter-*    plugin binaries
//	records/NAME.json      what "install" learned about the binary NAME
//	pins/TYPE              the version that "use" chose
//	runs/                  what package runs keeps
//	.described.json        a cache of what hand-copied binaries said they are
package adapterdir

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/hashicorp/go-version"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Prefix starts the name of every plugin file.
const Prefix = "paperclip-adapter-"

var typeName = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,63}$`)

// CheckType refuses an adapter type that could not be part of a file name.
func CheckType(name string) error {
	if !typeName.MatchString(name) {
		return fmt.Errorf(`%q is not an adapter type, which is lower-case letters, digits, "_" and "-"`, name)
	}
	return nil
}

// Record says what a binary is. SHA256 is set only for an installed one.
type Record struct {
	Type    string `json:"type"`
	Version string `json:"version"`
	SHA256  string `json:"sha256,omitempty"`
}

// Release checks the record and returns its version.
func (r Record) Release() (*version.Version, error) {
	release, err := version.NewSemver(r.Version)
	if err != nil {
		return nil, fmt.Errorf("%q is not a semantic version", r.Version)
	}
	return release, CheckType(r.Type)
}

// Dir is the absolute path of an adapters directory.
type Dir string

// Open returns the given directory, or the default one for "". It need not exist.
func Open(path string) (Dir, error) {
	var err error
	if path == "" {
		path, err = shared.DefaultAdaptersDir()
	} else {
		path, err = filepath.Abs(path)
	}
	return Dir(path), err
}

// Path joins names to the directory.
func (d Dir) Path(names ...string) string {
	return filepath.Join(append([]string{string(d)}, names...)...)
}

// Runs is the path of the directory that lists the runs.
func (d Dir) Runs() string { return d.Path(shared.RunsDir) }

func (d Dir) recordPath(binary string) string {
	return d.Path("records", filepath.Base(binary)+".json")
}

// Record returns the record of an installed binary, or the zero Record for one that was only copied in.
func (d Dir) Record(binary string) (record Record, err error) {
	path := d.recordPath(binary)
	data, err := os.ReadFile(path)
	if isAbsent(err) {
		return Record{}, nil
	}
	if err != nil {
		return Record{}, err
	}
	if err = json.Unmarshal(data, &record); err == nil {
		_, err = record.Release()
	}
	if err != nil || len(record.SHA256) != 2*sha256.Size {
		return Record{}, fmt.Errorf("its record %s is damaged; install it again", path)
	}
	return record, nil
}

// Add makes a staged file an installed binary, in place of any other build of the same release.
func (d Dir) Add(staged string, record Record) (string, error) {
	// With the checksum in the name, a binary and its record never have to change together.
	name := fmt.Sprintf("%s%s_%s_%s%s", Prefix, record.Type, record.Version, record.SHA256[:8], ExecutableSuffix)
	data, _ := json.Marshal(record)
	if err := WriteFile(d.recordPath(name), strings.NewReader(string(data)+"\n"), 0o644); err != nil {
		return "", err
	}
	if err := os.Rename(staged, d.Path(name)); err != nil {
		return "", err
	}
	for _, file := range d.Files() {
		if file.Path != d.Path(name) && file.Record.SHA256 != "" && file.Record.Type == record.Type &&
			file.Record.Version == record.Version {
			if err := d.Remove(file.Path); err != nil {
				return "", err
			}
		}
	}
	return d.Path(name), nil
}

// Remove deletes a binary and its record.
func (d Dir) Remove(binary string) error {
	return errors.Join(removeFile(d.Path(filepath.Base(binary))), removeFile(d.recordPath(binary)))
}

// Checksum returns a file's SHA-256, in hex.
func Checksum(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Stage writes content to a new hidden file in dir, which it creates if need be, and returns the file's path.
func Stage(dir string, content io.Reader, mode fs.FileMode) (string, error) {
	if err := MakeDir(dir); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(dir, ".staged-*"+ExecutableSuffix)
	if err != nil {
		return "", err
	}
	if err = fill(file, content, mode); err != nil {
		_ = os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}

// fill writes a new file to the disk, and closes it.
func fill(file *os.File, content io.Reader, mode fs.FileMode) error {
	_, err := io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
}

// WriteFile replaces a file in one step, so that a reader sees all of the old one or all of the new.
func WriteFile(path string, content io.Reader, mode fs.FileMode) error {
	staged, err := Stage(filepath.Dir(path), content, mode)
	if err != nil {
		return err
	}
	if err = os.Rename(staged, path); err != nil {
		_ = os.Remove(staged)
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = dir.Sync(), dir.Close() // Not every system can sync a directory.
	}
	return nil
}

// MakeDir ignores the umask, because the host that reads the directory may run as another user.
func MakeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	return MakeForOwner(dir, 0o755)
}

// MakeForOwner makes one directory, unless it exists. What root makes in another user's directory, as after docker
// exec, becomes that user's, who could not go on working there otherwise.
func MakeForOwner(dir string, mode fs.FileMode) error {
	if _, err := os.Lstat(dir); err == nil {
		return nil
	}
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	name := filepath.Base(dir)
	if err := parent.Mkdir(name, mode); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return &fs.PathError{Op: "mkdir", Path: dir, Err: errors.Unwrap(err)}
	}
	return errors.Join(parent.Chmod(name, mode), giveToOwner(parent, name))
}

func removeFile(path string) error {
	if err := os.Remove(path); !isAbsent(err) {
		return err
	}
	return nil
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
