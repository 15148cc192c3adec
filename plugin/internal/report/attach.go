package report

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// files is what a run's attachments are chosen by.
type files struct {
	reach  *Reach
	before stamps
	// attached are the paths of those that were chosen.
	attached []string
	// returning is set on a target, and receiving on the machine that the run came from.
	returning *returning
	receiving *receiving
}

// wasAttached takes a name in the private directory.
func (f *files) wasAttached(name string) bool {
	return slices.ContainsFunc(f.attached,
		func(path string) bool { return paths.Within(path, filepath.Join(f.reach.Private, name)) })
}

// ReachOf returns what a plan's command can read.
func ReachOf(plan spec.Resolved) *Reach {
	command := plan.Job.Command
	return &Reach{Anchors: plan.Anchors(), User: command.User, Sandbox: command.Sandbox, Private: plan.Job.Dir.Path}
}

// NoteFiles comes before the command starts, so that files which it does not change can be told from its own.
func (r *Recorder) NoteFiles(plan spec.Resolved) {
	r.files.reach = ReachOf(plan)
	r.files.reach.returning = r.files.returning
	if len(plan.Attachments) > 0 {
		r.files.before = stampFiles(plan.Attachments, r.files.reach)
	}
}

// SelectFiles finds the files in the output directory, and those that the config and the command's result name. It does
// not wait for the host. It comes after ReadResult.
func (r *Recorder) SelectFiles(plan spec.Resolved, outcome spec.Outcome) Selection {
	wanted := wanted{Reported: r.declared.Attachments, Configured: plan.Attachments, Before: r.files.before}
	if outcome.DirLeft {
		wanted.OutputDir = filepath.Join(plan.Job.Dir.Path, spec.OutputName)
	}
	if outcome.Reason == spec.Cancelled || !outcome.DirLeft && len(wanted.Reported)+len(wanted.Configured) == 0 {
		return Selection{}
	}
	return selectFiles(wanted, r.files.reach)
}

// Attach sends the files, and closes the selection.
func (r *Recorder) Attach(selection Selection) {
	defer selection.Close()
	r.warnAll(selection.Unmatched)
	for _, sentence := range selection.LeftOut {
		r.LeaveOut(sentence)
	}
	for _, file := range selection.Files {
		r.files.attached = append(r.files.attached, file.Path)
		leftOut := file.Send(r.files.reach, func(attachment shared.Attachment) error {
			if err := r.masker.CheckFile(attachment.Data); err != nil {
				return err
			}
			attachment.Name = r.masker.Text(attachment.Name)
			r.send(shared.Event{Attachment: &attachment})
			return nil
		})
		if leftOut != "" {
			r.LeaveOut(leftOut)
		}
	}
}

// What follows reads the files that a run hands to its task. It reads none that the command itself could not.

const maxFiles, mostNamed = 20, 25

// Reach is what a command could read, and what its paths start from.
type Reach struct {
	paths.Anchors
	User *process.User
	// Sandbox is nil when there is none.
	Sandbox *spec.Sandbox
	// Private is the directory that ends with the run.
	Private string
	// kept is where its files go that are left out.
	kept string
	// returning, on a target, takes them instead.
	returning *returning
	// missing are the files that were left out.
	missing []shared.LeftOutFile
}

// noteMissing takes an empty path for files that cannot be listed.
func (r *Reach) noteMissing(path string, why error) {
	const mostListed = 100
	if len(r.missing) > mostListed {
		return
	}
	var file shared.LeftOutFile
	if path != "" && len(r.missing) < mostListed {
		file = shared.LeftOutFile{Name: filepath.Base(path), IsEmpty: errors.Is(why, errEmpty)}
	}
	r.missing = append(r.missing, file)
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

// wanted is a run's patterns. One that starts with "!" excludes.
type wanted struct {
	// Reported are the result's. Configured are the config's, and take no file that is as it was in Before.
	Reported, Configured []string
	Before               stamps
	// OutputDir, unless empty, is a directory all of whose files are wanted, hidden ones too.
	OutputDir string
}

// Selection is the files to attach, open.
type Selection struct {
	Files []attachment
	// LeftOut has a sentence for each file that is not among them, and Unmatched for each configured glob that found none.
	LeftOut, Unmatched []string
	reach              *Reach
}

// selectFiles opens the files that the patterns name. The caller must call Close.
func selectFiles(wanted wanted, reach *Reach) (s Selection) {
	_ = reach.User.Do(func() { s = reach.choose(wanted) }) // The run has shown that this works.
	s.reach = reach
	tellApart(s.Files)
	return s
}

func (r *Reach) choose(wanted wanted) (s Selection) {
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
			r.noteMissing("", err)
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
			r.returning.lose(pattern, err)
			r.noteMissing("", err)
			s.LeftOut = append(s.LeftOut, fmt.Sprintf("Not attaching %s: %v.", pattern, err))
		case len(matches) > 0:
			take(matches)
		case found > 0:
			s.LeftOut = append(s.LeftOut,
				fmt.Sprintf("Not attaching %s: no file matches it that this run wrote. Older ones are skipped.", pattern))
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
	file, err := reach.open(path, shared.MaxAttachmentBytes)
	if err == nil && len(s.Files) == maxFiles {
		_, err = file.Close(), errTooMany
	}
	if err != nil {
		s.LeftOut = append(s.LeftOut, reach.leaveOut(path, err))
		return
	}
	s.Files = append(s.Files, attachment{Name: filepath.Base(path), Path: path, content: file})
}

// tellApart puts the folders of files that have the same name in front of it, as far up as it takes.
func tellApart(files []attachment) {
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
