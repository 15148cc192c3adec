// Package attach reads the files that a run hands to its task. It reads none that the command itself could not.
package attach

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/identity"
)

const maxFiles, mostNamed = 20, 25

// Reach is what a command could read, and what its paths start from.
type Reach struct {
	paths.Anchors
	User *identity.User
	// Sandbox is nil when there is none.
	Sandbox *sandbox.Spec
	// Private is the directory that ends with the run.
	Private string
	// kept is where its files go that are left out.
	kept string
}

func (r *Reach) covers(resolved string) bool {
	return r.Sandbox == nil || r.Sandbox.CanRead(resolved)
}

// locate returns where the machine has a path as the command spells it.
func (r *Reach) locate(path string) string {
	path = r.Absolute(path)
	if r.Sandbox != nil {
		return r.Sandbox.Locate(path)
	}
	return path
}

// Wanted is a run's patterns. One that starts with "!" excludes.
type Wanted struct {
	// Reported are the result's. Configured are the config's, and take no file that is as it was in Before.
	Reported, Configured []string
	Before               Stamps
	// OutputDir, unless empty, is a directory all of whose files are wanted, hidden ones too.
	OutputDir string
}

// Selection is the files to attach, open.
type Selection struct {
	Files []File
	// LeftOut has a sentence for each file that is not among them, and Unmatched for each configured glob that found none.
	LeftOut, Unmatched []string
}

// Select opens the files that the patterns name. The caller must call Close.
func Select(wanted Wanted, reach *Reach) (s Selection) {
	_ = reach.User.Do(func() { s = reach.choose(wanted) }) // The run has shown that this works.
	tellApart(s.Files)
	return s
}

func (r *Reach) choose(wanted Wanted) (s Selection) {
	patterns := slices.Concat(wanted.Reported, wanted.Configured)
	isExcluded, seen := r.exclusions(patterns), map[string]bool{}
	take := func(matches []string) {
		for _, path := range matches {
			if !seen[path] && !isExcluded(path) {
				seen[path] = true
				s.add(r, path)
			}
		}
	}
	if wanted.OutputDir != "" {
		matches, err := r.allIn(wanted.OutputDir)
		if err != nil {
			s.LeftOut = append(s.LeftOut, r.leaveOut(wanted.OutputDir, err))
		}
		take(matches)
	}
	for i, pattern := range patterns {
		if strings.HasPrefix(pattern, "!") {
			continue
		}
		matches, err := r.expand(pattern)
		isConfigured, found := i >= len(wanted.Reported), len(matches)
		if isConfigured {
			matches = slices.DeleteFunc(matches, func(path string) bool { return !seen[path] && wanted.Before.has(path) })
		}
		switch {
		case err != nil:
			s.LeftOut = append(s.LeftOut, fmt.Sprintf("Not attaching %s: %v.", pattern, err))
		case len(matches) > 0:
			take(matches)
		case found > 0:
			s.LeftOut = append(s.LeftOut, fmt.Sprintf("Not attaching %s: no file matches it that this run wrote. Older ones are skipped.", pattern))
		case isConfigured:
			s.Unmatched = append(s.Unmatched, fmt.Sprintf("Not attaching %s: no file matches it.", pattern))
		default:
			s.LeftOut = append(s.LeftOut, fmt.Sprintf("Not attaching %s: no file matches it.", pattern))
		}
	}
	if more := len(s.LeftOut) - mostNamed; more > 0 {
		s.LeftOut = append(s.LeftOut[:mostNamed], fmt.Sprintf("Nor %d more files.", more))
	}
	return s
}

var errTooMany = fmt.Errorf("a run may attach %d files; put them in an archive", maxFiles)

func (s *Selection) add(reach *Reach, path string) {
	file, err := reach.open(path)
	if err == nil && len(s.Files) == maxFiles {
		_, err = file.Close(), errTooMany
	}
	if err != nil {
		s.LeftOut = append(s.LeftOut, reach.leaveOut(path, err))
		return
	}
	s.Files = append(s.Files, File{Name: filepath.Base(path), Path: path, content: file})
}

// tellApart puts the folders of files that have the same name in front of it, as far up as it takes.
func tellApart(files []File) {
	dirs := make([]string, len(files))
	for i, file := range files {
		dirs[i] = filepath.Dir(file.Path)
	}
	for isAmbiguous := true; isAmbiguous; {
		count := map[string]int{}
		for _, file := range files {
			count[file.Name]++
		}
		isAmbiguous = false
		for i, file := range files {
			if count[file.Name] > 1 && dirs[i] != filepath.Dir(dirs[i]) {
				files[i].Name, dirs[i], isAmbiguous = filepath.Base(dirs[i])+"-"+file.Name, filepath.Dir(dirs[i]), true
			}
		}
	}
}
