package task

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// This file finds out how a task's sub-tasks stand.

// fetchSubtasks takes one call, and one more for each sub-task that Paperclip's list leaves out, as it does a hidden
// one.
func fetchSubtasks(ctx context.Context, task client.Task, records store.Store, ids []string) ([]rules.Subtask, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	listed, err := task.Subtasks(ctx)
	if err != nil {
		return nil, err
	}
	byID := map[string]client.Summary{}
	for _, subtask := range listed {
		byID[subtask.ID] = subtask
	}
	awaited := make([]rules.Subtask, len(ids))
	for i, id := range ids {
		summary, isListed := byID[id]
		if !isListed {
			details, err := task.Other(id).Read(ctx)
			if client.StatusOf(err) == http.StatusNotFound {
				awaited[i] = rules.Subtask{Summary: client.Summary{ID: id, Status: client.Cancelled}, IsDeleted: true}
				continue
			} else if err != nil {
				return nil, err
			}
			summary = details.Summary
		}
		awaited[i] = rules.Subtask{Summary: summary, IsStuck: isStuck(records, summary)}
	}
	return awaited, nil
}

func isStuck(records store.Store, subtask client.Summary) bool {
	if subtask.Status != client.Blocked {
		return false
	}
	// A run that is being delivered has blocked it, and its record will say why.
	key := store.Key(subtask.AssigneeAgentID, subtask.ID)
	if run, _ := records.Run(key); run != nil && run.Result != nil && !run.Late && run.Phase != store.Delivered {
		ending := rules.PlanFor(run).TaskState.LastRun
		return ending != store.Waiting && ending != store.Retry
	}
	state, _ := records.TaskStateOf(subtask.AssigneeAgentID, subtask.ID) // Without one, Paperclip's word counts.
	if state == nil || subtask.ActiveRecoveryAction != nil {
		return true
	}
	if state.LastRun == store.Retry { // One that is overdue has met a hold, or a paused agent.
		return time.Since(state.RetryAt) > retryTimeout && time.Since(subtask.BlockedTransitionAt) > retryTimeout
	}
	return state.LastRun != store.Waiting
}

// explainStuck gives the first few sub-tasks that are stuck their causes. It returns how many a failure has blocked,
// but only where that decides about the join.
func explainStuck(ctx context.Context, task client.Task, records store.Store, f *rules.Facts) (failed int, err error) {
	countsAll, named := f.State.Continues && !slices.ContainsFunc(f.Subtasks, rules.Subtask.IsUnderWay), 0
	for i, subtask := range f.Subtasks {
		if !subtask.IsStuck || named >= rules.MostNamed && !countsAll {
			continue
		}
		last, err := resultOf(ctx, task, records, subtask.Summary)
		if err != nil {
			return 0, err
		}
		if countsAll && last.Ending.IsFailure() {
			failed++
		}
		if named++; named <= rules.MostNamed {
			details, err := task.Other(subtask.ID).Read(ctx)
			if err != nil {
				return 0, err
			}
			f.Subtasks[i].Cause = cmp.Or(last.ErrorMessage, details.UnblockDescriptor.Action)
			f.Subtasks[i].IsHeld = details.ExecutionBlocker != nil
		}
	}
	return failed, nil
}

// errStillRunning comes with all that is known so far.
var errStillRunning = client.Transient(errors.New("a sub-task's run has not ended"))

// resultOf returns the zero value for a sub-task whose command has never run. It asks Paperclip about a sub-task of
// another adapter's, and about one whose last run was cut short.
func resultOf(
	ctx context.Context, parent client.Task, records store.Store, subtask client.Summary,
) (found store.SubtaskResult, err error) {
	isAssignees := func(agentID string) bool { return subtask.AssigneeAgentID == "" || subtask.AssigneeAgentID == agentID }
	kept, err := records.ResultOf(subtask.ID)
	if err != nil {
		return found, err
	}
	if kept != nil && isAssignees(kept.AgentID) {
		explainsBlock := kept.Ending.IsFailure() && kept.Ending != store.Retry ||
			kept.Ending == store.Waiting && !isStuck(records, subtask)
		if subtask.Status != client.Blocked || explainsBlock {
			return *kept, nil
		}
	}
	task := parent.Other(subtask.ID)
	var last client.HeartbeatRun
	err = eachRun(ctx, task, func(listed client.TaskRun, run client.HeartbeatRun) (isLast bool) {
		if isAssignees(listed.AgentID) {
			last = run
		}
		return last.Status != ""
	})
	if last.Status == "" {
		return found, err
	}
	found = store.SubtaskResult{
		Ending:       store.Open,
		ResultJSON:   store.WithoutOutput(last.ResultJSON),
		ErrorMessage: last.Error,
		IsUnfinished: gjson.GetBytes(last.ResultJSON, delegatedKey).Exists() ||
			gjson.GetBytes(last.ResultJSON, "question").Exists(),
	}
	if slices.Contains([]string{"failed", "timed_out", "cancelled", "interrupted"}, last.Status) {
		found.Ending = store.Failed
	}
	comments, err := task.Comments(ctx)
	if own := slices.IndexFunc(comments, func(c client.Comment) bool { return c.CreatedByRunID == last.ID }); own >= 0 {
		found.Summary = comments[own].Body
	}
	if err == nil && last.Status == "running" && subtask.Status == client.Done {
		err = errStillRunning
	}
	return found, err
}

// eachRun visits the task's runs, newest first. It leaves out the caller's own, and the wakes that ran nothing.
func eachRun(
	ctx context.Context, task client.Task, visit func(client.TaskRun, client.HeartbeatRun) (isLast bool),
) error {
	all, err := task.Runs(ctx)
	for _, listed := range all {
		if listed.ContextIssueID != task.ID || listed.RunID == task.RunID || listed.Status == "queued" {
			continue
		}
		run, err := task.HeartbeatRun(ctx, listed.RunID)
		if err != nil {
			return err
		}
		run.ID = listed.RunID
		if !rules.WasSkipped(run.ResultJSON) && visit(listed, run) {
			break
		}
	}
	return err
}

// delegatedKey is the member of resultJson from which Paperclip can tell a task without a record about its sub-tasks.
const delegatedKey = "delegated"

type delegation struct {
	Count     int              `json:"count"`
	OnFailure shared.OnFailure `json:"onSubtaskFailure,omitempty"`
}

// recoverWait rebuilds the state of a task that has no record, if its last successful run made sub-tasks. That is so
// after a record was lost, and after a waiting task was given to another agent.
func recoverWait(ctx context.Context, task client.Task, f *rules.Facts) error {
	children, err := task.Subtasks(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(children, func(a, b client.Summary) int { return a.IssueNumber - b.IssueNumber })
	var state store.TaskState
	var failure string
	err = eachRun(ctx, task, func(listed client.TaskRun, run client.HeartbeatRun) (isLast bool) {
		var made delegation
		_ = json.Unmarshal([]byte(gjson.GetBytes(run.ResultJSON, delegatedKey).Raw), &made) // Not every run has one.
		var ids []string
		hasOpen, hasStarted := false, false
		for _, child := range children {
			if child.OriginRunID == listed.RunID {
				ids, hasOpen = append(ids, child.ID), hasOpen || !client.HasEnded(child.Status) && child.Status != client.Blocked
				hasStarted = hasStarted || child.Status != client.Backlog && child.Status != client.Cancelled
			}
		}
		if made.Count == 0 && !hasStarted {
			if gjson.GetBytes(run.ResultJSON, "adapterVersion").Exists() || run.Status == "interrupted" {
				failure = cmp.Or(failure, run.Error, run.Status)
			}
			return run.Status == "succeeded" && f.History.OpenRejoinRequest().IsZero()
		}
		f.LostSubtasks, state.HistoryCursor, state.Rounds = max(made.Count-len(ids), 0), listed.StartedAt, 1
		if failure != "" && !hasOpen { // That was the join.
			state.LastRun, state.Cause, state.HistoryCursor = store.Failed, failure, f.History.LastMoveByAgent().At
			state.Inputs = store.Inputs{
				Reason:    rules.ReasonJoin,
				Subtasks:  ids,
				Attempt:   1,
				Continues: made.OnFailure == shared.OnFailureContinue,
			}
		} else {
			state.LastRun, state.Subtasks, state.Continues = store.Waiting, ids, made.OnFailure == shared.OnFailureContinue
		}
		return true
	})
	if err == nil {
		f.State = state
	}
	return err
}

// cancelledAncestor names the nearest task above that is cancelled, unless a person has revived one in between.
func cancelledAncestor(records store.Store, ancestors []client.Summary) string {
	for _, ancestor := range ancestors {
		if ancestor.Status == client.Cancelled {
			return cmp.Or(ancestor.Identifier, "its parent")
		}
		if state, _ := records.TaskStateOf(ancestor.AssigneeAgentID, ancestor.ID); state != nil && state.IsRevived {
			break
		}
	}
	return ""
}
