package supervise

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// ReadResult expects that the command may have put a link, a pipe or a device in place of the file or its directory.
func (d privateDir) ReadResult() (result spec.ResultFile) {
	_ = d.Owner.Do(func() { result = d.read(spec.ResultName) }) // Create has shown that this works.
	return result
}

// ReadState is ReadResult for the state file. It returns nil if the command was given none.
func (d privateDir) ReadState() (state *spec.ResultFile) {
	if d.Has(spec.StateName) {
		_ = d.Owner.Do(func() {
			state = new(d.read(spec.StateName))
			state.Beside = d.strays()
		})
	}
	return state
}

// strays lists the first entries that the command has added, those named after the state file first.
func (d privateDir) strays() []string {
	const most = 20
	var named, others []string
	entries, _ := os.ReadDir(d.Path) // Reading the state file says what is wrong.
	for _, entry := range entries {
		name := entry.Name()
		if d.Has(name) || slices.Contains(d.Dirs, name) || name == spec.ResultName || name == spec.ProgressName {
			continue
		}
		if info, err := entry.Info(); err != nil || info.Size() == 0 {
			continue
		}
		if strings.HasPrefix(name, spec.StateName) {
			named = append(named, name)
		} else {
			others = append(others, name)
		}
	}
	all := append(named, others...) //nolint:gocritic // named is not used again.
	return all[:min(len(all), most)]
}

func (d privateDir) read(name string) spec.ResultFile {
	seen, err := os.Lstat(filepath.Join(d.Path, name))
	if errors.Is(err, fs.ErrPermission) { // The command has closed its directory.
		if dir, _ := os.Lstat(d.Path); dir != nil && dir.IsDir() && os.Chmod(d.Path, 0o700) == nil {
			seen, err = os.Lstat(filepath.Join(d.Path, name))
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		_, err := os.Lstat(filepath.Join(d.Path, spec.ContextName))
		return spec.ResultFile{Deleted: errors.Is(err, fs.ErrNotExist)}
	}
	if dir, dirErr := os.Lstat(d.Path); err != nil || dirErr != nil || !dir.IsDir() || !seen.Mode().IsRegular() {
		return spec.ResultFile{Problem: "is not a regular file in the run's directory"}
	}
	file, err := d.openWithoutLinks(name)
	if err != nil {
		return spec.ResultFile{Problem: fmt.Sprintf("cannot be opened (%v)", err)}
	}
	defer file.Close()
	if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) {
		return spec.ResultFile{Problem: "was replaced while it was read"}
	}
	data, err := io.ReadAll(io.LimitReader(file, spec.MaxResultBytes+1))
	switch {
	case err != nil:
		return spec.ResultFile{Problem: fmt.Sprintf("cannot be read (%v)", err)}
	case len(data) > spec.MaxResultBytes:
		return spec.ResultFile{TooLarge: true}
	default:
		return spec.ResultFile{Exists: true, Data: data}
	}
}

const maxProgressBytes = 16 << 10

// progress follows the file under ProgressName, which a command may append to or write anew.
type progress struct {
	Dir      spec.Dir
	size     int64
	modified time.Time
}

// Poll reports whether the file was written since the last call. If so it returns the last line that is not blank,
// with its line break if it has one yet.
func (p *progress) Poll() (line string, written bool) {
	// This only decides whether to look, so it need not be done as the owner.
	info, err := os.Lstat(filepath.Join(p.Dir.Path, spec.ProgressName))
	if err != nil || !info.Mode().IsRegular() || info.Size() == p.size && info.ModTime().Equal(p.modified) {
		return "", false
	}
	p.size, p.modified = info.Size(), info.ModTime()
	_ = p.Dir.Owner.Do(func() { line = p.lastLine() })
	return line, true
}

func (p *progress) lastLine() string {
	file, err := privateDir{p.Dir}.openWithoutLinks(spec.ProgressName)
	if err != nil {
		return ""
	}
	defer file.Close()
	offset := max(0, p.size-maxProgressBytes)
	end := make([]byte, p.size-offset)
	n, _ := file.ReadAt(end, offset)
	start := bytes.LastIndexByte(bytes.TrimRight(end[:n], " \t\r\n"), '\n') + 1
	if start == 0 && offset > 0 {
		return "" // Its start is cut off, and with it perhaps that of a secret.
	}
	return string(end[start:n])
}
