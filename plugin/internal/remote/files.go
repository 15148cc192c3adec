package remote

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	pieceBytes = 128 << 10
	// What a config's files may add up to, and how many entries are looked at for them.
	maxFilesBytes, maxEntries = 1 << 30, 50_000
)

// refusal is a fault of the run's own, and not of its target.
type refusal struct{ *fault.Fault }

func (r refusal) Error() string { return r.String() }

// Files are what goes to the target before the command starts.
type Files struct {
	root *os.Root
	own  []file
}

// Close may be called on a value that has no files of its own.
func (f *Files) Close() {
	if f.root != nil {
		_ = f.root.Close()
	}
}

// Select finds the patterns' files beneath dir, which has no link in it. A folder means all in it, "!" excludes, and
// wildcards skip hidden names. No link is followed out of dir, and nothing in the hidden paths is taken.
func (f *Files) Select(dir string, patterns, hidden []string) (problem *fault.Fault) {
	invalid := func(pattern string, why any) *fault.Fault {
		return fault.New(shared.CodeInvalidConfig, "Invalid config: files has %q, but %v.", pattern, why)
	}
	var err error
	if f.root, err = os.OpenRoot(dir); err != nil {
		return fault.New(shared.CodeInvalidConfig, "The directory %s, where files start, cannot be read: %v.", dir,
			fault.Cause(err))
	}
	s := selection{Files: f, taken: map[string]bool{}}
	s.walk = paths.Walk{Private: hidden, FollowsLinks: true, Entries: maxEntries, Bytes: maxFilesBytes}
	for _, pattern := range patterns {
		if excluded, excludes := strings.CutPrefix(pattern, "!"); excludes {
			s.excluded = append(s.excluded, path.Clean(excluded), path.Clean(excluded)+"/**")
		}
	}
	for _, pattern := range patterns {
		if strings.HasPrefix(pattern, "!") {
			continue
		}
		if !filepath.IsLocal(pattern) {
			return invalid(pattern, "takes only paths beneath "+dir).Remedy("Set filesFrom to start elsewhere.")
		}
		matches := []string{path.Clean(filepath.ToSlash(pattern))}
		if _, err := f.root.Lstat(matches[0]); err != nil {
			// One that is malformed matches nothing.
			matches, _ = doublestar.Glob(f.root.FS(), matches[0], doublestar.WithNoFollow(), doublestar.WithNoHidden())
		} else if s.isHidden(matches[0]) {
			return invalid(pattern, "that is private to this machine")
		}
		if len(matches) == 0 {
			return invalid(pattern, "nothing in "+dir+" matches it")
		}
		for _, match := range matches {
			if err := s.add(match); err != nil {
				return invalid(pattern, err)
			}
		}
	}
	return nil
}

type selection struct {
	*Files
	walk     paths.Walk
	excluded []string
	taken    map[string]bool
}

func (s *selection) isHidden(name string) bool {
	resolved, _ := paths.Real(filepath.Join(s.root.Name(), name))
	return paths.Within(resolved, s.walk.Private...)
}

func (s *selection) add(name string) error {
	skips := func(name string, isHidden bool) bool {
		return isHidden || s.taken[name] ||
			slices.ContainsFunc(s.excluded, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) })
	}
	err := s.walk.Do(s.root, name, skips, func(name string, info fs.FileInfo) error {
		s.own, s.taken[name] = append(s.own, file{Name: name, Mode: info.Mode() & (fs.ModeDir | fs.ModePerm)}), true
		return nil
	})
	if failed, isPath := errors.AsType[*fs.PathError](err); isPath {
		return fmt.Errorf("%s cannot be taken: %w", failed.Path, failed.Err)
	} else if err != nil {
		return errors.New("a run may take at most 1 GiB in 50,000 files")
	}
	return nil
}

// send uploads the files, and then the request's inputs from their paths.
func (f *Files) send(inputs []string, send func(any) error) error {
	if len(f.own)+len(inputs) == 0 {
		return nil
	}
	buffer := make([]byte, pieceBytes)
	one := func(header file, open func(string, int, fs.FileMode) (*os.File, error), from string) error {
		if err := send(uploadPart{File: &header}); err != nil || header.Mode.IsDir() {
			return err
		}
		file, err := open(from, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err == nil {
			defer file.Close()
			if info, _ := file.Stat(); info == nil || !info.Mode().IsRegular() {
				err = errors.New("it is not a regular file")
			}
		}
		for n := 0; err == nil; {
			n, err = file.Read(buffer)
			if n > 0 {
				if err := send(uploadPart{Data: buffer[:n]}); err != nil {
					return err
				}
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return refusal{
			fault.New(shared.CodeSpawnFailed, "The command was not started, because %s cannot be read: %v.", from,
				fault.Cause(err)),
		}
	}
	for _, file := range f.own {
		if err := one(file, f.root.OpenFile, file.Name); err != nil {
			return err
		}
	}
	for _, input := range inputs {
		if err := one(file{IsInput: true}, os.OpenFile, input); err != nil {
			return err
		}
	}
	return nil
}
