package attach

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// maxEntriesSearched keeps a glob such as /** from holding up the result.
const maxEntriesSearched = 100_000

// expand returns the file of that very name if there is one, and otherwise the files that match.
func (r Reach) expand(pattern string, budget *int) ([]string, error) {
	path := r.locate(pattern)
	if _, err := os.Lstat(path); err == nil || !strings.ContainsAny(pattern, "*?[{") {
		return []string{path}, nil
	}
	// The working directory's own name is no pattern.
	base, glob := doublestar.SplitPattern(filepath.ToSlash(pattern))
	base = r.locate(filepath.FromSlash(base))
	matches, err := doublestar.Glob(searchable{os.DirFS(base), base, r, budget}, glob, doublestar.WithFilesOnly(), doublestar.WithNoFollow())
	for i, match := range matches {
		matches[i] = filepath.Join(base, match)
	}
	switch {
	case err != nil:
		return nil, err
	case *budget < 0:
		return nil, fmt.Errorf("it searches more than %d files; narrow it", maxEntriesSearched)
	case len(matches) == 0:
		return nil, errors.New("no file matches it")
	default:
		return matches, nil
	}
}

// searchable lists only the directories that the command could, and only so many entries.
type searchable struct {
	fs.FS
	base   string
	reach  Reach
	budget *int
}

func (s searchable) ReadDir(name string) ([]fs.DirEntry, error) {
	if resolved, err := filepath.EvalSymlinks(filepath.Join(s.base, name)); err != nil || !s.reach.covers(resolved) || *s.budget < 0 {
		return nil, fs.ErrPermission
	}
	entries, err := fs.ReadDir(s.FS, name)
	*s.budget -= len(entries)
	return entries, err
}

// Stat keeps the globber from opening a file, which would wait for ever on a pipe.
func (s searchable) Stat(name string) (fs.FileInfo, error) { return fs.Stat(s.FS, name) }
