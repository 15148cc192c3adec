package task

import (
	"context"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var waitingStatuses = []shared.TaskStatus{shared.TaskInReview, shared.TaskBlocked}

// close marks the task done for the named key. Unless forced, it leaves one that has moved on or waits for something.
func (r *run) close(ctx context.Context, key string, forced bool) (handOver func(context.Context) error) {
	markDone := func(ctx context.Context) error { return r.patch(ctx, object{"status": shared.TaskDone}) }
	issue, err := r.call(ctx, http.MethodGet, nil)
	if err == nil && !forced {
		if !r.isInProgress(issue) {
			return nil
		}
		var waitsIn shared.TaskStatus
		if waitsIn, err = r.pending(ctx, issue); waitsIn != "" {
			r.warn("closeIssueOnSuccess leaves the task %s, because it waits for an answer, an approval or another task.", waitsIn)
			_ = r.patch(ctx, object{"status": waitsIn}) // This only spares it Paperclip's reminders.
			return nil
		}
	}
	if err == nil && !r.late && r.isInProgress(issue) && issue.Get("executionPolicy.stages.0").Exists() {
		// A run that has ended may not change a task in progress, and Paperclip would wake the agent for one.
		if err = r.patch(ctx, object{"status": "backlog"}); err == nil {
			return markDone
		}
	} else if err == nil || forced {
		err = markDone(ctx)
	}
	if err != nil {
		r.failed("The run succeeded, but %s could not mark its task done: %v. Paperclip may run the job again.", key, err)
	}
	return nil
}

// isInProgress also holds for a task that is still in the status in which it waited: an answer does not change that.
func (r *run) isInProgress(issue gjson.Result) bool {
	status, assignee := issue.Get("status").Str, issue.Get("assigneeAgentId")
	resumed := r.wake.kind == wakeAwaited && status == r.wake.taskStatus && slices.Contains(waitingStatuses, shared.TaskStatus(status)) &&
		issue.Get("executionState.status").Str != "pending" // Or the agent is the task's reviewer.
	held := r.late && status == string(shared.TaskBlocked) // Paperclip blocks the task of a run that it has lost.
	return (status == "in_progress" || resumed || held) && (!assignee.Exists() || assignee.Str == r.req.Agent.ID)
}

// pending returns the status in which the task would wait, if it has something to wait for.
func (r *run) pending(ctx context.Context, issue gjson.Result) (shared.TaskStatus, error) {
	for _, status := range issue.Get("blockedBy.#.status").Array() {
		if status.Str != "done" && status.Str != "cancelled" {
			return shared.TaskBlocked, nil
		}
	}
	for _, list := range []string{"interactions", "approvals"} {
		rows, err := r.call(ctx, http.MethodGet, nil, list)
		if err != nil && api.StatusOf(err) != http.StatusNotFound {
			return "", err
		}
		if rows.Get(`#(status=="pending")`).Exists() || rows.Get(`#(status=="revision_requested")`).Exists() {
			return shared.TaskInReview, nil
		}
	}
	return "", nil
}

// keepStatus undoes what a skipped comment did: Paperclip puts the task in progress to wake its agent.
func (r *run) keepStatus(ctx context.Context) {
	if r.wake.kind != wakeComment || r.unreachable() != nil {
		return
	}
	status := shared.TaskDone
	var err error
	if r.wake.reason != reasonReopened {
		var issue gjson.Result
		if issue, err = r.call(ctx, http.MethodGet, nil); err == nil && !r.isInProgress(issue) {
			return
		}
		if err == nil {
			status, err = r.pending(ctx, issue)
		}
	}
	if err == nil && status != "" {
		err = r.patch(ctx, object{"status": status})
	}
	if err != nil {
		r.failed("Could not put the task back in the status that it had before the comment: %v.", err)
	}
}
