package rundir

import (
	"bytes"
	"os"
	"path/filepath"
	"time"
)

const maxProgressBytes = 16 << 10

// Progress follows the file under ProgressName, which a command may append to or write anew.
type Progress struct {
	Dir      Dir
	size     int64
	modified time.Time
}

// Poll reports whether the file was written since the last call. If so it returns the last line that is not blank,
// with its line break if it has one yet.
func (p *Progress) Poll() (line string, written bool) {
	// This only decides whether to look, so it need not be done as the owner.
	info, err := os.Lstat(filepath.Join(p.Dir.Path, ProgressName))
	if err != nil || !info.Mode().IsRegular() || info.Size() == p.size && info.ModTime().Equal(p.modified) {
		return "", false
	}
	p.size, p.modified = info.Size(), info.ModTime()
	_ = p.Dir.Owner.Do(func() { line = p.lastLine() })
	return line, true
}

func (p *Progress) lastLine() string {
	file, err := p.Dir.openWithoutLinks(ProgressName)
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
