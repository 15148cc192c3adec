package adapterdir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/go-version"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// File is a plugin file as it is now.
type File struct {
	Path string
	// Stamp changes whenever the file, its record or its problem does.
	Stamp  string
	Record Record
	// Problem is why it must not be started.
	Problem error
}

// Files lists the plugin files, without judging who can write to them. A directory that cannot be read is itself
// listed.
func (d Dir) Files() []File {
	entries, err := os.ReadDir(string(d))
	if err != nil && !isAbsent(err) {
		return []File{{Path: string(d), Stamp: err.Error(), Problem: err}}
	}
	var files []File
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), Prefix) {
			continue
		}
		file := File{Path: d.Path(entry.Name())}
		var recordErr error
		file.Record, recordErr = d.Record(file.Path)
		file.Stamp, err = stampExecutable(file.Path)
		file.Problem = cmp.Or(err, recordErr)
		file.Stamp += fmt.Sprint(file.Record, file.Problem)
		files = append(files, file)
	}
	return files
}

// TrustedFiles is Files, with a problem for each that another user could change.
func (d Dir) TrustedFiles() []File {
	files := d.Files()
	for i := range files {
		file := &files[i]
		if file.Problem != nil {
			continue
		}
		file.Problem = checkTrusted(file.Path)
		if file.Problem == nil && file.Record.SHA256 != "" {
			file.Problem = checkTrusted(d.recordPath(file.Path))
		}
		file.Stamp += fmt.Sprint(file.Problem)
	}
	return files
}

func checkTrusted(path string) error {
	return cmp.Or(shared.CheckTrusted(filepath.Dir(path)), shared.CheckTrusted(path))
}

var errNotExecutable = errors.New("it is not an executable file (fix it with chmod +x)")

const cacheName = ".described.json"

// Described returns what hand-copied binaries said they are, by stamp. It spares a new host from starting each of them.
func (d Dir) Described() map[string]Record {
	var described map[string]Record
	if data, err := os.ReadFile(d.Path(cacheName)); err == nil && checkTrusted(d.Path(cacheName)) == nil {
		_ = json.Unmarshal(data, &described) // A damaged cache is an empty one.
	}
	return described
}

// SetDescribed replaces the cache, if the directory is writable.
func (d Dir) SetDescribed(described map[string]Record) {
	data, _ := json.Marshal(described)
	_ = WriteFile(d.Path(cacheName), bytes.NewReader(data), 0o644)
}

// Pin is the version that a type is held to, or why that cannot be known.
type Pin struct {
	Path    string
	Release *version.Version
	Problem error
}

// Pin returns the type's pin, and whether it has one.
func (d Dir) Pin(adapterType string) (Pin, bool) {
	pin := Pin{Path: d.Path("pins", adapterType)}
	saved, err := os.ReadFile(pin.Path)
	if _, linkErr := os.Readlink(pin.Path); isAbsent(err) && linkErr != nil {
		return pin, false
	}
	if err == nil {
		saved, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	}
	if err == nil {
		pin.Release, err = version.NewSemver(strings.TrimSpace(string(saved)))
	}
	if err != nil {
		pin.Problem = fmt.Errorf("the pin %s cannot be read: %w", pin.Path, err)
	} else if err := checkTrusted(pin.Path); !isAbsent(err) {
		pin.Problem = err
	}
	return pin, true
}

// PinnedTypes lists the types that have a pin.
func (d Dir) PinnedTypes() []string {
	var types []string
	entries, _ := os.ReadDir(d.Path("pins"))
	for _, entry := range entries {
		if CheckType(entry.Name()) == nil {
			types = append(types, entry.Name())
		}
	}
	return types
}

// SetPin holds a type to a release, or frees it for nil.
func (d Dir) SetPin(adapterType string, release *version.Version) error {
	path := d.Path("pins", adapterType)
	if release == nil {
		return removeFile(path)
	}
	return WriteFile(path, strings.NewReader(release.String()+"\n"), 0o644)
}
