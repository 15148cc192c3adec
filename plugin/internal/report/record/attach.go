package record

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/attach"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/slot"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// files is what a run's attachments are chosen by.
type files struct {
	reach  *attach.Reach
	before attach.Stamps
	slot   *slot.Linger
	// release lets the next run start.
	release func()
	ended   time.Time
	// attached are the paths of those that were chosen.
	attached []string
}

// wasAttached takes a name in the private directory.
func (f *files) wasAttached(name string) bool {
	return slices.ContainsFunc(f.attached, func(path string) bool { return paths.Within(path, filepath.Join(f.reach.Private, name)) })
}

// ReachOf returns what a plan's command can read.
func ReachOf(plan resolve.Plan) *attach.Reach {
	command := plan.Job.Command
	return &attach.Reach{Anchors: paths.Anchors{Home: plan.Home, Base: command.Cwd}, User: command.User, Sandbox: command.Sandbox, Private: plan.Job.Dir.Path}
}

// NoteFiles comes before the command starts. Call ended when its last process has.
func (r *Record) NoteFiles(plan resolve.Plan, place *slot.Linger, release func()) (ended func()) {
	r.files.slot, r.files.release, r.files.reach = place, release, ReachOf(plan)
	if len(plan.Config.Attachments) > 0 {
		r.files.before = attach.Stamp(plan.Config.Attachments, r.files.reach)
	}
	return func() {
		r.files.ended = time.Now()
		place.Begin()
	}
}

// attach sends the files in the output directory, and those that the config and the command's result name. It lets the
// next run start as soon as it has them.
func (r *Record) attach(plan resolve.Plan, reported []string, hasOutput bool) {
	wanted := attach.Wanted{Reported: reported, Configured: plan.Config.Attachments, Before: r.files.before}
	if hasOutput {
		wanted.OutputDir = filepath.Join(plan.Job.Dir.Path, rundir.OutputName)
	} else if len(reported)+len(wanted.Configured) == 0 {
		return
	}
	unguardedSince := r.files.ended
	if r.files.slot.Extend() || plan.Policy.MaxConcurrentRuns == 0 {
		unguardedSince = time.Time{}
	}
	selection := attach.Select(wanted, r.files.reach)
	defer selection.Close()
	if plan.Policy.MaxConcurrentRuns > 0 || len(wanted.Configured) > 0 {
		selection.Freeze(unguardedSince)
	}
	r.files.release()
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
