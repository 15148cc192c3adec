package remote

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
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
	// hidden are the hidden names that a folder or a wildcard left behind.
	hidden []string
}

// Close may be called on a value that has no files of its own.
func (f *Files) Close() {
	if f.root != nil {
		_ = f.root.Close()
	}
}

// Select finds the patterns' files beneath dir, which has no link in it. A folder means all in it, "!" excludes, and
// wildcards skip hidden names. A link stays a link, and nothing in the private paths is taken.
func (f *Files) Select(dir string, patterns, private []string) (problem *fault.Fault) {
	invalid := func(pattern string, why any) *fault.Fault {
		return fault.New(shared.CodeInvalidConfig, "Invalid config: files has %q, but %v.", pattern, why)
	}
	var err error
	if f.root, err = os.OpenRoot(dir); err != nil {
		return fault.New(shared.CodeInvalidConfig, "The directory %s, where files start, cannot be read: %v.", dir,
			fault.Cause(err))
	}
	s := selection{Files: f, taken: map[string]bool{}}
	s.walk = paths.Walk{Private: private, TakesLinks: true, Entries: maxEntries, Bytes: maxFilesBytes}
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
			matches = s.glob(matches[0])
		} else if s.isPrivate(matches[0]) {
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
	f.hidden = slices.DeleteFunc(f.hidden, func(name string) bool { return s.skips(name) || s.isPrivate(name) })
	return nil
}

// Warnings say what the target will lack although the patterns came close to it.
func (f *Files) Warnings() (warnings []string) {
	if len(f.hidden) > 0 {
		warnings = append(warnings, fmt.Sprintf(
			`files leaves hidden names behind: %s. Name those that the command needs, and exclude the others with "!".`,
			listSome(f.hidden)))
	}
	taken := map[string]bool{}
	for _, file := range f.own {
		for name := file.Name; !taken[name]; name = path.Dir(name) {
			taken[name] = true
		}
	}
	var broken []string
	for _, file := range f.own {
		if file.Link == "" || path.IsAbs(file.Link) {
			continue
		}
		resolved, err := filepath.EvalSymlinks(filepath.Join(f.root.Name(), file.Name))
		isOutside := !paths.Within(resolved, f.root.Name())
		name, _ := filepath.Rel(f.root.Name(), resolved)
		next := path.Join(path.Dir(file.Name), file.Link)
		if err == nil && !taken[next] && (isOutside || !taken[filepath.ToSlash(name)]) {
			broken = append(broken, file.Name)
		}
	}
	if len(broken) > 0 {
		warnings = append(warnings, fmt.Sprintf("files has links to what it does not copy: %s.", listSome(broken)))
	}
	return warnings
}

func listSome(names []string) string {
	const most = 10
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

type selection struct {
	*Files
	walk     paths.Walk
	excluded []string
	taken    map[string]bool
}

func (s *selection) isPrivate(name string) bool {
	resolved, _ := paths.Real(filepath.Join(s.root.Name(), name))
	return paths.Within(resolved, s.walk.Private...)
}

func (s *selection) skips(name string) bool {
	return s.taken[name] ||
		slices.ContainsFunc(s.excluded, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) })
}

// glob notes the hidden names that the pattern would match too. One that is malformed matches nothing.
func (s *selection) glob(pattern string) []string {
	matches, _ := doublestar.Glob(s.root.FS(), pattern, doublestar.WithNoFollow(), doublestar.WithNoHidden())
	all, _ := doublestar.Glob(s.root.FS(), pattern, doublestar.WithNoFollow())
	slices.Sort(matches)
	for _, name := range all {
		if _, isMatch := slices.BinarySearch(matches, name); !isMatch {
			s.hidden = append(s.hidden, upToHiddenName.FindString(name))
		}
	}
	return matches
}

var upToHiddenName = regexp.MustCompile(`^(.*?/)??\.[^/]*`)

func (s *selection) add(name string) error {
	skips := func(name string, isHidden bool) bool {
		if isHidden {
			s.hidden = append(s.hidden, name)
		}
		return isHidden || s.skips(name)
	}
	err := s.walk.Do(s.root, name, skips, func(name string, info fs.FileInfo) (err error) {
		entry := file{Name: name, Mode: info.Mode() & (fs.ModeType | fs.ModePerm), Time: info.ModTime().UnixNano()}
		if info.Mode().IsRegular() {
			entry.Size = info.Size()
		} else if !info.IsDir() {
			entry.Link, err = s.root.Readlink(name)
			entry.Link = filepath.ToSlash(entry.Link)
		}
		s.own, s.taken[name] = append(s.own, entry), true
		return err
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
		if err := send(uploadPart{File: &header}); err != nil || !header.Mode.IsRegular() {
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
