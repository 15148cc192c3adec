package record

import (
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/attach"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/slot"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// files is what a run's attachments are chosen by.
type files struct {
	reach  *attach.Reach
	before attach.Stamps
	turn   *slot.Linger
	ended  time.Time
}

// NoteFiles comes before the command starts. Call ended when its last process has.
func (r *Record) NoteFiles(plan resolve.Plan, turn *slot.Linger) (ended func()) {
	command := plan.Job.Command
	r.files.turn = turn
	r.files.reach = &attach.Reach{Anchors: paths.Anchors{Home: plan.Home, Base: command.Cwd}, User: command.User, Sandbox: command.Sandbox, Private: plan.Job.Dir.Path}
	if len(plan.Config.Attachments) > 0 {
		r.files.before = attach.Stamp(plan.Config.Attachments, r.files.reach)
	}
	return func() {
		r.files.ended = time.Now()
		turn.Begin()
	}
}

// attach sends the files that the config and the command's result name. It gives up the slot as soon as it has them.
func (r *Record) attach(plan resolve.Plan, reported []string) {
	if len(reported)+len(plan.Config.Attachments) == 0 {
		return
	}
	unguardedSince := r.files.ended
	if r.files.turn.Extend() {
		unguardedSince = time.Time{}
	}
	selection := attach.Select(attach.Wanted{Reported: reported, Configured: plan.Config.Attachments, Before: r.files.before}, r.files.reach)
	defer selection.Close()
	if plan.Policy.MaxConcurrentRuns > 0 {
		selection.Freeze(unguardedSince)
	}
	r.files.turn.Release()
	r.warnAll(selection.Unmatched)
	for _, sentence := range selection.LeftOut {
		r.LeaveOut(sentence)
	}
	for _, file := range selection.Files {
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
