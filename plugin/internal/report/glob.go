package report

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
)

// These keep a glob such as /** or {a,b}{a,b}{a,b} from holding up the result.
const maxEntriesSearched, maxAlternatives = 100_000, 256

var (
	errTooWide         = fmt.Errorf("it searches more than %d files; narrow it", maxEntriesSearched)
	errTooManyVariants = fmt.Errorf("its braces give more than %d patterns", maxAlternatives)
)

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, "*?[{") }

// expand returns the file of that very name if there is one, and otherwise the files that match. A folder stands for
// its files.
func (r *Reach) expand(pattern string) ([]string, error) {
	s := search{reach: r, budget: maxEntriesSearched, visited: map[string]bool{}}
	path := r.locate(pattern)
	if _, err := os.Lstat(path); err == nil || !isGlob(pattern) {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			return []string{path}, nil //nolint:nilerr // Opening it says what is wrong.
		}
		s.walk(path, nil)
	} else if variants := alternatives(filepath.ToSlash(pattern)); len(variants) > maxAlternatives {
		return nil, errTooManyVariants
	} else {
		for _, variant := range variants {
			// The working directory's own name is no pattern.
			base, glob := doublestar.SplitPattern(variant)
			s.walk(r.locate(filepath.FromSlash(base)), strings.FieldsFunc(glob, func(r rune) bool { return r == '/' }))
		}
	}
	if s.budget < 0 {
		return nil, errTooWide
	}
	return s.found, nil
}

// allIn returns the files beneath a directory. The command may have removed that, or put a file in its place.
func (r *Reach) allIn(dir string) ([]string, error) {
	s := search{reach: r, budget: maxEntriesSearched, visited: map[string]bool{}, takesAll: true}
	s.walk(dir, nil)
	if s.budget < 0 {
		return nil, fmt.Errorf("it holds more than %d files", maxEntriesSearched)
	}
	return s.found, nil
}

// Directories returns where a config's patterns can find files. A directory's value is true if they reach beneath it
// too.
func (r *Reach) Directories(patterns []string) map[string]bool {
	dirs := map[string]bool{}
	add := func(dir string, isTree bool) {
		if resolved, err := paths.Real(dir); err == nil {
			dir = resolved
		}
		dirs[dir] = dirs[dir] || isTree
	}
	for _, pattern := range patterns {
		if strings.HasPrefix(pattern, "!") {
			continue
		}
		for _, variant := range alternatives(filepath.ToSlash(pattern)) {
			if isGlob(variant) {
				base, glob := doublestar.SplitPattern(variant)
				// A folder that matches stands for its files, and folders seldom have an extension.
				add(r.locate(filepath.FromSlash(base)),
					strings.Contains(glob, "/") || path.Ext(glob) == "" || isGlob(path.Ext(glob)))
				continue
			}
			named := r.locate(filepath.FromSlash(variant))
			add(named, true) // It may be a folder, or become one.
			if info, err := os.Stat(named); err != nil || !info.IsDir() {
				add(filepath.Dir(named), false)
			}
		}
	}
	return dirs
}

// alternatives spells out the braces. It stops past maxAlternatives.
func alternatives(pattern string) (done []string) {
	for queue, steps := []string{pattern}, 0; len(queue) > 0; queue, steps = queue[1:], steps+1 {
		end := strings.IndexByte(queue[0], '}')
		start := strings.LastIndexByte(queue[0][:max(end, 0)], '{')
		if start < 0 {
			done = append(done, queue[0])
			continue
		}
		for choice := range strings.SplitSeq(queue[0][start+1:end], ",") {
			queue = append(queue, queue[0][:start]+choice+queue[0][end+1:])
		}
		if len(done)+len(queue)-1 > maxAlternatives || steps > maxAlternatives {
			return make([]string, maxAlternatives+1)
		}
	}
	return done
}

// search lists only the directories that the command could, and only so many entries.
type search struct {
	reach  *Reach
	budget int
	// takesAll is true when hidden names count, and so does what cannot be read, for which opening gives the cause.
	takesAll bool
	// visited keeps links from leading in a circle.
	visited map[string]bool
	found   []string
}

// walk matches the segments of a glob beneath path. A wildcard matches no hidden name.
func (s *search) walk(path string, segments []string) {
	if s.budget < 0 {
		return
	}
	if len(segments) == 0 {
		info, err := os.Stat(path)
		isBroken := err != nil && s.takesAll && len(s.visited) > 0
		if isBroken || err == nil && !info.IsDir() {
			s.found = append(s.found, path)
			return
		}
		segments = []string{"*"}
	}
	segment, rest := segments[0], segments[1:]
	if !isGlob(segment) {
		s.budget--
		s.walk(filepath.Join(path, segment), rest)
		return
	}
	if segment == "**" {
		s.walk(path, rest)
		if len(rest) == 0 {
			return
		}
	}
	for _, entry := range s.list(path, segments) {
		switch name := entry.Name(); {
		case name[0] == '.' && segment[0] != '.' && !s.takesAll:
		case segment == "**":
			if entry.IsDir() || entry.Type() == fs.ModeSymlink {
				s.walk(filepath.Join(path, name), segments)
			}
		case doublestar.MatchUnvalidated(segment, name):
			s.walk(filepath.Join(path, name), rest)
		}
	}
}

func (s *search) list(dir string, segments []string) []fs.DirEntry {
	s.budget--
	resolved, err := filepath.EvalSymlinks(dir)
	visit := resolved + "\x00" + strings.Join(segments, "/")
	if info, statErr := os.Stat(resolved); err != nil || statErr != nil || !info.IsDir() || s.visited[visit] {
		return nil
	}
	s.visited[visit] = true
	if !s.reach.covers(resolved) {
		if resolved != dir && s.reach.covers(dir) { // Opening it says that it leads outside.
			s.found = append(s.found, dir)
		}
		return nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil && s.takesAll {
		s.found = append(s.found, dir)
	}
	s.budget -= len(entries)
	return entries
}

// exclusions returns a test for the patterns that start with "!". One without a slash holds in any folder, and one that
// names a folder holds for all in it.
func (r *Reach) exclusions(patterns []string) func(path string) bool {
	type rule struct{ base, glob string }
	var rules []rule
	for _, pattern := range patterns {
		if excluded, is := strings.CutPrefix(filepath.ToSlash(pattern), "!"); is {
			for _, variant := range alternatives(strings.TrimSuffix(excluded, "/")) {
				base, glob := doublestar.SplitPattern(variant)
				rules = append(rules, rule{r.locate(filepath.FromSlash(base)), glob})
				if !strings.Contains(variant, "/") {
					rules = append(rules, rule{r.Base, "**/" + glob}, rule{"", glob})
				}
			}
		}
	}
	return func(path string) bool {
		return slices.ContainsFunc(rules, func(rule rule) bool {
			below, isBelow := strings.CutPrefix(path,
				strings.TrimSuffix(rule.base, string(filepath.Separator))+string(filepath.Separator))
			if rule.base == "" {
				below, isBelow = filepath.Base(path), true
			}
			below = filepath.ToSlash(below)
			return isBelow &&
				(below == rule.glob || doublestar.MatchUnvalidated(rule.glob, below) || doublestar.MatchUnvalidated(rule.glob+"/**", below))
		})
	}
}

// clockStep is how coarse the times of files can be.
const clockStep = 10 * time.Millisecond

// stamps are files as they were before a run. Comparing needs no clock, and sees a file whose folder was moved in.
type stamps map[string]fs.FileInfo

// stampFiles notes the files that the patterns match now.
func stampFiles(patterns []string, reach *Reach) stamps {
	stamps, newest := stamps{}, time.Time{}
	_ = reach.User.Do(func() { // Resolve has shown that this works.
		for _, pattern := range patterns {
			if strings.HasPrefix(pattern, "!") {
				continue
			}
			matches, _ := reach.expand(pattern) // Select says what is wrong with it.
			for _, path := range matches {
				if info, err := os.Stat(path); err == nil {
					stamps[path] = info
					if changeTime(info).After(newest) {
						newest = changeTime(info)
					}
				}
			}
		}
	})
	// Or a file that the run writes anew could keep its time.
	time.Sleep(min(clockStep-time.Since(newest), clockStep))
	return stamps
}

// has reports whether the file is as it was.
func (s stamps) has(path string) bool {
	before, existed := s[path]
	if !existed {
		return false
	}
	now, err := os.Stat(path)
	return err == nil && os.SameFile(before, now) && before.Size() == now.Size() &&
		changeTime(before).Equal(changeTime(now))
}
