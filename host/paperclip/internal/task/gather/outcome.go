package gather

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
)

// countFailed tells a sub-task that has failed for good from one that is blocked while it waits.
func (f *facts) countFailed(ctx context.Context, task issue.Task, claim *record.Claim) error {
	isOpen := func(child issue.Child) bool { return !issue.HasEnded(child.Status) && child.Status != issue.Blocked }
	f.failed = 0
	if !f.standing.Continues || slices.ContainsFunc(f.children, isOpen) {
		return nil
	}
	for _, child := range f.children {
		if child.Status != issue.Blocked {
			continue
		}
		outcome, err := outcomeOf(ctx, task, claim, child)
		if err != nil || !outcome.State.IsFailure() {
			return err
		}
		f.failed++
	}
	return nil
}

// outcomeOf asks Paperclip about a sub-task of another adapter's, and about one whose last run was cut short.
func outcomeOf(ctx context.Context, task issue.Task, claim *record.Claim, child issue.Child) (record.Outcome, error) {
	kept, err := claim.Outcome(child.ID)
	if err != nil {
		return record.Outcome{}, err
	}
	isFinal := kept != nil && (child.Status != issue.Blocked || kept.State == record.Waiting || kept.State.IsFailure() && kept.State != record.Retry)
	if isFinal && (child.Assignee == "" || child.Assignee == kept.AgentID) {
		return *kept, nil
	}
	rows, err := task.Get(ctx, "issues", child.ID, "runs")
	at := slices.IndexFunc(rows.Array(), func(row gjson.Result) bool {
		return row.Get("contextIssueId").Str == child.ID && (child.Assignee == "" || row.Get("agentId").Str == child.Assignee)
	})
	if err != nil || at < 0 {
		return record.Outcome{}, err
	}
	run, err := task.Get(ctx, "heartbeat-runs", rows.Array()[at].Get("runId").Str)
	if err != nil {
		return record.Outcome{}, err
	}
	found := record.Outcome{
		State: record.Open, ResultJSON: record.WithoutOutput([]byte(run.Get("resultJson").Raw)), ErrorMessage: run.Get("error").Str,
	}
	switch status := run.Get("status").Str; {
	case status == "running" && child.Status == issue.Done:
		err = errStillRunning
	case slices.Contains([]string{"failed", "timed_out", "cancelled", "interrupted"}, status):
		found.State = record.Failed
	}
	comments, commentsErr := task.Get(ctx, "issues", child.ID, "comments")
	found.Summary = comments.Get(`#(createdByRunId=="` + run.Get("id").Str + `").body`).Str
	return found, cmp.Or(commentsErr, err)
}

// errStillRunning comes with all that is known so far.
var errStillRunning = api.Transient(errors.New("a sub-task's run has not ended"))
