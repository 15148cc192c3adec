package task

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var errChangedMeanwhile = client.Transient(errors.New("its status changed meanwhile"))

func (d *delivery) look(ctx context.Context) error {
	view, history, err := d.task.Look(ctx, d.run.HistoryCursor, d.run.LentUntil)
	if err != nil {
		return err
	}
	// Later, this delivery's own writes would pass for the command's.
	d.run.View, d.fresh = &view, &history
	d.save()
	return nil
}

// yieldToOthers reports whether someone else has moved the task since the wake. No write is conditional, so it puts
// back a change that came just before one of the run's.
func (d *delivery) yieldToOthers(ctx context.Context) (moved bool, err error) {
	if d.fresh == nil {
		history, err := d.task.History(ctx)
		if err != nil {
			return false, err
		}
		d.fresh = &history
	}
	recent := d.fresh.After(d.run.HistoryCursor)
	theirs, moved := recent.MoveByOthers(d.run.ID)
	ours, wrote := recent.LastMoveBy(d.run.ID)
	// For a reassignment, Paperclip first cancels the run, so the run's own write can land in between.
	last, _ := recent.LastMove()
	cameBefore := last == ours || last == theirs && theirs.CancelledRun == d.run.ID && theirs.Status == ""
	if theirs.Reassigns && theirs.Status == "" && ours.Status == client.Done { // It is the new assignee's to do.
		theirs.Status = client.Todo
	}
	if !moved || !wrote || !cameBefore || theirs.Status == "" || theirs.Status == ours.Status {
		return moved, nil
	}
	if theirs.AssignedPerson != "" && ours.Status == client.Done && theirs.Status == client.Todo {
		d.fresh = nil
		return true, d.task.ReopenFor(ctx, theirs.AssignedPerson)
	}
	return true,
		d.write(ctx, rules.Step{Status: theirs.Status, Reason: "A person blocked this task during its run."}, ours.Status)
}

func (d *delivery) restoreMove(ctx context.Context) error {
	view, history, err := d.task.Look(ctx, d.run.HistoryCursor, d.run.LentUntil)
	theirs, moved := history.After(d.run.HistoryCursor).MoveByOthers(d.run.ID)
	if err != nil || !moved || theirs.Status != client.Backlog || view.Status != client.Blocked {
		return err
	}
	return d.write(ctx, rules.Step{Status: client.Backlog}, client.Blocked)
}

// write fails if the task turns out to have been in a status other than those expected.
func (d *delivery) write(ctx context.Context, step rules.Step, expected ...client.Status) error {
	d.wroteStatus, d.fresh = true, nil
	met, err := d.patch(ctx, step)
	isReviewed := d.run.View != nil && (d.run.View.HasReviewers || d.run.View.IsReviewer)
	closedOthers := err == nil && step.Status == client.Done && met.AssigneeAgentID != d.task.AgentID && !isReviewed
	if closedOthers || met.Replaced != "" && !slices.Contains(expected, met.Replaced) {
		return errChangedMeanwhile
	}
	return err
}

func (d *delivery) setStatus(ctx context.Context, step rules.Step, mayHaveHappened bool) error {
	if moved, err := d.yieldToOthers(ctx); moved || err != nil {
		return err
	}
	ours, wrote := d.fresh.LastMoveBy(d.run.ID)
	// "done" may have passed the task to a reviewer. A failure to hear of "done" does not undo it.
	if wrote && (ours.Status == client.Done || mayHaveHappened && (ours.Status == step.Status || ours.Reassigns)) {
		return nil
	}
	return d.write(ctx, step, client.InProgress, d.run.View.Status, ours.Status)
}

func (d *delivery) patch(ctx context.Context, step rules.Step) (met client.Updated, err error) {
	update := client.Update{Status: step.Status, Comment: step.Text}
	if step.Status == client.Blocked {
		update.Unblock = d.task.BlockedFor(step.Reason)
	}
	if step.Status == client.InReview && !step.RemindAt.IsZero() {
		details, err := d.task.Read(ctx)
		if err != nil {
			return met, err
		}
		update.Policy = map[string]any{}
		maps.Copy(update.Policy, details.ExecutionPolicy)
		update.Policy["monitor"] = map[string]any{"nextCheckAt": step.RemindAt.UTC(), "notes": "Waiting for its sub-tasks."}
	}
	met, err = d.update(ctx, update)
	// Paperclip takes in_review only with something to wait for, and that may have been answered already.
	if step.Status == client.InReview && client.StatusOf(err) == http.StatusUnprocessableEntity {
		step.Status = client.Blocked
		return d.patch(ctx, step)
	}
	return met, err
}

// update leaves its call open when ctx ends first. Paperclip carries a call out even if its caller has gone, so only
// the answer tells when the write can no longer land.
func (d *delivery) update(ctx context.Context, update client.Update) (client.Updated, error) {
	if ctx.Err() != nil {
		return client.Updated{}, context.Cause(ctx)
	}
	var met client.Updated
	var err error
	task, answered := d.task, make(chan struct{})
	d.openWrites.Add(1)
	d.runner.finishing.Go(func() {
		defer d.openWrites.Done()
		defer close(answered)
		met, err = task.Update(d.runner.Alive, update)
	})
	select {
	case <-answered:
		return met, err
	case <-ctx.Done():
		return client.Updated{}, context.Cause(ctx)
	}
}

func (d *delivery) upload(ctx context.Context, index int, mayHaveHappened bool) error {
	file := d.run.Files[index]
	if mayHaveHappened {
		all, err := d.task.Attachments(ctx)
		if err != nil {
			return err
		}
		// Paperclip may respell a name. Then equal files are told apart by their number.
		alike := slices.DeleteFunc(all, func(a client.Attachment) bool { return a.SHA256 != file.SHA256 })
		isNamed := slices.ContainsFunc(alike, func(a client.Attachment) bool { return a.OriginalFilename == file.Name })
		isPlain := !strings.ContainsFunc(file.Name, func(r rune) bool { return r < ' ' || r > '~' || r == '\\' || r == '/' })
		if isNamed || !isPlain && len(alike) > d.earlierCopies(index) {
			return nil
		}
	}
	content, err := os.Open(d.claim.FilePath(index))
	if err != nil {
		return err
	}
	defer content.Close()
	return d.task.Upload(ctx, file.Name, file.ContentType, content, file.Size)
}

func (d *delivery) earlierCopies(index int) (count int) {
	for _, file := range d.run.Files[:index] {
		if file.SHA256 == d.run.Files[index].SHA256 {
			count++
		}
	}
	return count
}

func (d *delivery) comment(ctx context.Context, taskID, text string, mayHaveHappened bool) error {
	task := d.task.Other(taskID)
	if mayHaveHappened {
		// It may have been posted before the run was known to be late, by Paperclip too.
		start, _, _ := strings.Cut(text, rules.LateNote(d.run.ID))
		start = strings.Map(client.StorableRune, strings.TrimSpace(start))
		isIt := func(c client.Comment) bool {
			return c.CreatedByRunID == d.run.ID && strings.HasPrefix(string(client.Unescape([]byte(c.Body))), start)
		}
		if all, err := task.Comments(ctx); err != nil || slices.ContainsFunc(all, isIt) {
			return err
		}
	}
	return task.AddComment(ctx, text)
}

var confirmations = map[client.Status]string{
	client.InReview: "Please review this run's result.",
	client.Blocked:  "This task is blocked. Confirm when it can go on.",
}

func (d *delivery) ask(ctx context.Context, step rules.Step) (err error) {
	var id string
	if step.Status != "" {
		id, err = d.task.AskToConfirm(ctx, confirmations[step.Status])
	} else if question, invalid := shared.ParseQuestion(d.run.Result.Question); invalid == nil {
		id, err = d.task.Ask(ctx, question)
	} else {
		return invalid
	}
	if err == nil {
		d.made(step.Key, id)
	}
	return err
}
