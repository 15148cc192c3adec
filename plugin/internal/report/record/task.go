package record

import (
	"errors"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/attach"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/plaintext"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxProgressBytes = 512

// progress takes a line as the command wrote it. One without its line break may end in the first half of a secret.
func (r *Record) progress(line string) {
	masked := string(r.masker.Stream().Next([]byte(line)))
	if text := strings.TrimSpace(r.masker.Text(plaintext.Of(masked))); text != "" {
		r.send(shared.Event{Progress: head(strings.ToValidUTF8(text, "\uFFFD"), maxProgressBytes)})
	}
}

// attach sends the files that the config and the command's result name.
func (r *Record) attach(plan resolve.Plan, reported []string) {
	command := plan.Job.Command
	reach := attach.Reach{Anchors: paths.Anchors{Home: plan.Home, Base: command.Cwd}, User: command.User, Sandbox: command.Sandbox}
	attach.Each(slices.Concat(plan.Config.Attachments, reported), reach, func(file shared.Attachment) error {
		if r.masker.Holds(file.Data) {
			return errors.New("it holds a secret")
		}
		file.Name = r.masker.Text(file.Name)
		r.send(shared.Event{Attachment: &file})
		return nil
	}, r.leaveOut)
}
