package deliver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/plan"
)

var errChangedMeanwhile = api.Transient(errors.New("its status changed meanwhile"))

func (d *Delivery) look(ctx context.Context) error {
	view, history, err := d.Task.Look(ctx, d.Run.Mark)
	if err != nil {
		return err
	}
	// Later, this delivery's own writes would pass for the command's.
	d.Run.View, d.fresh = &view, &history
	d.Save()
	return nil
}

// yieldToOthers reports whether someone else has moved the task since the wake. No write is conditional, so it puts
// back a change that came just before one of the run's.
func (d *Delivery) yieldToOthers(ctx context.Context) (moved bool, err error) {
	if d.fresh == nil {
		history, err := d.Task.History(ctx)
		if err != nil {
			return false, err
		}
		d.fresh = &history
	}
	recent := d.fresh.After(d.Run.Mark)
	theirs, moved := recent.MoveByOthers(d.Run.ID)
	ours, wrote := recent.LastMoveBy(d.Run.ID)
	if last, _ := recent.LastMove(); !moved || !wrote || last != ours || theirs.Status == "" || theirs.Status == ours.Status {
		return moved, nil
	}
	return true, d.write(ctx, plan.Step{Status: theirs.Status, Reason: "A person blocked this task during its run."}, ours.Status)
}

func (d *Delivery) restoreMove(ctx context.Context) error {
	view, history, err := d.Task.Look(ctx, d.Run.Mark)
	theirs, moved := history.After(d.Run.Mark).MoveByOthers(d.Run.ID)
	if err != nil || !moved || theirs.Status != issue.Backlog || view.Status != issue.Blocked {
		return err
	}
	return d.write(ctx, plan.Step{Status: issue.Backlog}, issue.Blocked)
}

// write fails if the task turns out to have been in a status other than those expected.
func (d *Delivery) write(ctx context.Context, step plan.Step, expected ...issue.Status) error {
	d.wroteStatus, d.fresh = true, nil
	answer, err := d.patch(ctx, step)
	if before := answer.Get("changes.status.from"); before.Exists() && !slices.Contains(expected, issue.Status(before.Str)) {
		return errChangedMeanwhile
	}
	return err
}

func (d *Delivery) setStatus(ctx context.Context, step plan.Step, mayHaveHappened bool) error {
	if moved, err := d.yieldToOthers(ctx); moved || err != nil {
		return err
	}
	ours, wrote := d.fresh.LastMoveBy(d.Run.ID)
	// "done" may have passed the task to a reviewer. A failure to hear of "done" does not undo it.
	if wrote && (ours.Status == issue.Done || mayHaveHappened && (ours.Status == step.Status || ours.Reassigns)) {
		return nil
	}
	return d.write(ctx, step, issue.InProgress, d.Run.View.Status, ours.Status)
}

func (d *Delivery) patch(ctx context.Context, step plan.Step) (gjson.Result, error) {
	fields := api.Object{"status": step.Status}
	if step.Text != "" {
		fields["comment"] = issue.Escape(step.Text)
	}
	if step.Status == issue.Blocked {
		// With an owner, a blocked task gets no reminders. The action may have 2,000 UTF-16 characters.
		fields["unblockDescriptor"] = api.Object{"owner": api.Object{"agentId": d.Task.AgentID}, "action": fmt.Sprintf("%.1000s", step.Reason)}
	}
	if step.Status == issue.InReview && !step.RemindAt.IsZero() {
		row, err := d.Task.Get(ctx, "issues", d.Task.ID)
		if err != nil {
			return row, err
		}
		policy, _ := row.Get("executionPolicy").Value().(api.Object)
		fields["executionPolicy"] = withMonitor(policy, step.RemindAt)
	}
	answer, err := d.Task.Call(ctx, http.MethodPatch, fields, "issues", d.Task.ID)
	// Paperclip takes in_review only with something to wait for, and that may have been answered already.
	if step.Status == issue.InReview && api.StatusOf(err) == http.StatusUnprocessableEntity {
		step.Status = issue.Blocked
		return d.patch(ctx, step)
	}
	return answer, err
}

// withMonitor keeps the rest of a policy, which Paperclip replaces as a whole.
func withMonitor(policy api.Object, at time.Time) api.Object {
	merged := api.Object{}
	maps.Copy(merged, policy)
	merged["monitor"] = api.Object{"nextCheckAt": at.UTC(), "notes": "Waiting for its sub-tasks."}
	return merged
}
