package rules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

const askKey = "ask"

// mostStartedSingly leaves room within the 20 writes to other tasks that Paperclip allows a run. A larger set is
// created ready to start, and each of its runs waits until the set is whole. One blocker for all would not do:
// Paperclip deadlocks when that wakes ten tasks at once.
const mostStartedSingly = 15

const waitsForPerson, waitsForSubtasks = "Waiting for a person's reply.", "Waiting for its sub-tasks."

func subtaskKey(index int) string { return fmt.Sprint("subtask-", index) }

func (p *planner) succeed() {
	result, inputs := p.result, p.TaskState.Inputs
	p.TaskState.LastRun, p.TaskState.Cause = store.Open, ""
	waits := result.Question != nil || len(result.Subtasks) > 0
	p.SavesState = !waits || p.isFree() || p.run.TaskID == ""
	switch {
	case !p.isFree():
		if p.view.Moved && p.run.View != nil {
			p.note("Someone moved or reassigned this task during the run, and that stands.")
		}
		if waits && p.run.View != nil {
			p.note("The run's question and sub-tasks were not acted on, because the task is no longer with its agent.")
		}
	case waits:
		p.wait()
	case result.TaskStatus == client.Done:
		p.close()
	case result.TaskStatus != "":
		p.confirm(result.TaskStatus)
	case p.view.StatusSet:
	case inputs.Answer.Outcome == shared.OutcomeRejected:
		p.note("The last result was rejected, so only a person or the command's own taskStatus closes this task.")
		p.confirm(cmp.Or(inputs.About, client.InReview))
	default:
		p.closeIfNothingIsPending()
	}
}

func (p *planner) close() {
	if p.run.IsPlanning && !p.view.IsChat && !p.view.IsReviewer {
		p.note("This task asks only for a plan, so it stays open. To have the plan carried out, set the task's mode to " +
			"standard and move it to Todo.")
		p.awaitConfirmation(client.InReview)
		return
	}
	p.TaskState.LastRun, p.TaskState.Asked, p.TaskState.Subtasks = store.Done, store.Asked{}, nil
	p.setStatus(client.Done, "")
	if p.run.IsSubtask && p.view.ParentWaits && len(p.After) == 0 {
		p.Steps = append(p.Steps,
			Step{Kind: WakeParent, Key: "wake-parent", Purpose: "wake the parent task", IsOptional: true})
	}
}

func (p *planner) closeIfNothingIsPending() {
	view, setting := p.view, p.run.CloseOnSuccess
	closes := setting != nil && *setting || setting == nil && !view.Commented && !view.Changed
	// An answer does not take the task out of the status in which it waited. Paperclip blocks that of a run that it lost,
	// and so does that run's late delivery.
	isUnderWay := view.Status == client.InProgress || view.Status == client.Todo || view.IsReviewer ||
		!client.HasEnded(view.Status) &&
			(p.run.Late || !p.run.LentUntil.IsZero() || p.TaskState.Inputs.Answer.Outcome != "" || len(p.TaskState.Inputs.Subtasks) > 0)
	switch {
	case len(p.TaskState.Subtasks) > 0:
		p.keepWaiting(client.Blocked, waitsForSubtasks)
	case view.Pending.ID != "" && (closes || view.Pending.ID == p.TaskState.Asked.ID):
		p.awaitPending()
		p.keepWaiting(cmp.Or(p.TaskState.Asked.About, client.InReview), waitsForPerson)
	case !closes:
	case view.HasBlockers:
		p.keepWaiting(client.Blocked, "Waiting for another task.")
	case view.HasApproval:
		p.keepWaiting(client.InReview, "Waiting for an approval.")
	case isUnderWay:
		p.close()
	}
}

func (p *planner) awaitPending() {
	if p.TaskState.Asked.ID != p.view.Pending.ID {
		p.TaskState.Asked = store.Asked{ID: p.view.Pending.ID}
	}
}

func (p *planner) keepWaiting(status client.Status, reason string) {
	p.TaskState.LastRun = store.Waiting
	if !p.view.IsReviewer { // Its task is in review already, and any other status is a verdict.
		p.setStatus(status, reason)
	}
}

// confirm sets in_review or blocked. A task that has reviewers goes to them.
func (p *planner) confirm(status client.Status) {
	if status == client.InReview && p.view.HasReviewers {
		p.close()
	} else {
		p.awaitConfirmation(status)
	}
}

// awaitConfirmation asks a person, unless the task has something else to wait for.
func (p *planner) awaitConfirmation(status client.Status) {
	switch view := p.view; {
	case view.Pending.ID != "":
		p.awaitPending()
	case view.HasApproval, status == client.Blocked && (view.HasBlockers || len(p.TaskState.Subtasks) > 0):
	default:
		p.ask(status)
	}
	p.keepWaiting(status, waitsForPerson)
}

// ask takes the status to confirm, or none for the result's question.
func (p *planner) ask(about client.Status) {
	p.Steps = append(p.Steps, Step{Kind: Ask, Key: askKey, Purpose: "ask a person", Status: about})
	p.TaskState.Asked, p.Alert = store.Asked{ID: p.run.Made[askKey], About: about}, Asking
}

// wait starts no sub-task before all exist, and the task waits for them.
func (p *planner) wait() {
	if p.result.TaskStatus == client.Done {
		p.note("taskStatus done was not acted on: the task waits for its question or sub-tasks.")
	}
	starts := p.createSubtasks()
	if question, err := shared.ParseQuestion(p.result.Question); err == nil && question.Prompt == p.view.Pending.Prompt {
		p.awaitPending()
	} else if err == nil {
		p.ask("")
	}
	if len(p.TaskState.Subtasks) > 0 {
		p.keepWaiting(client.Blocked, waitsForSubtasks)
	} else {
		p.keepWaiting(client.InReview, waitsForPerson)
	}
	p.Steps = append(p.Steps, starts...)
}

// createSubtasks returns the steps that start them.
func (p *planner) createSubtasks() (starts []Step) {
	subtasks := p.result.Subtasks
	if len(subtasks) == 0 {
		return nil
	}
	p.TaskState.Rounds++
	p.TaskState.JoinState = nil
	p.TaskState.Continues = p.result.OnSubtaskFailure == shared.OnFailureContinue
	p.TaskState.Subtasks = slices.Clip(p.TaskState.Subtasks)
	p.Steps = append(p.Steps, Step{Kind: CheckSubtasks, Key: "check", Purpose: "create the sub-tasks"})
	isHeld := len(subtasks) > mostStartedSingly
	if isHeld {
		p.Steps = append(p.Steps, Step{Kind: HoldSubtasks, Key: "hold", Purpose: "hold the sub-tasks back"})
	}
	unassigned := 0
	for i, subtask := range subtasks {
		key, name := subtaskKey(i), fmt.Sprintf("sub-task %d (%.100s)", i+1, subtask.Title)
		create := Step{Kind: CreateSubtask, Key: key, Purpose: "create " + name, Index: i, Status: client.Todo}
		if subtask.AssigneeAgentID+subtask.Assignee == "" {
			unassigned++
		}
		if !isHeld {
			create.Status = client.Backlog
			starts = append(starts,
				Step{Kind: MoveMade, Key: "start-" + key, Purpose: "start " + name, Of: key, Status: client.Todo})
		}
		p.Steps, p.TaskState.Subtasks = append(p.Steps, create), append(p.TaskState.Subtasks, p.run.Made[key])
	}
	if unassigned > 0 {
		p.note("%d of the sub-tasks have no assignee, and wait for a person to give them one.", unassigned)
	}
	return starts
}

// exitTempFail is EX_TEMPFAIL of sysexits.h.
const exitTempFail = 75

// AsksForRetry returns the family of a failure that Paperclip would retry, or nothing.
func AsksForRetry(result shared.Result) string {
	switch {
	case result.ErrorCode == "", result.ErrorCode == shared.CodeCancelled:
		return ""
	case result.ErrorFamily == "transient_upstream", result.ErrorFamily == "provider_quota":
		return result.ErrorFamily
	case result.ErrorFamily == "" && result.ExitCode != nil && *result.ExitCode == exitTempFail:
		return "transient_upstream"
	default:
		return ""
	}
}

func (p *planner) fail() {
	result, view := p.result, p.view
	if result.ErrorCode != shared.CodeDeliveryFailed &&
		(result.Question != nil || len(result.Subtasks) > 0 || result.TaskStatus != "") {
		p.note("The run failed, so its question, subtasks and taskStatus were not acted on.")
	}
	p.TaskState.LastRun, p.TaskState.Cause, p.TaskState.RetryAt = failedState(result), result.ErrorMessage,
		retryTime(result.RetryNotBefore)
	mayRetry := p.TaskState.Retries < retriesOf(p.run.Retry) && (p.run.View == nil || p.isFree())
	isWanted := AsksForRetry(result) != "" || p.run.Retry != nil && slices.Contains(p.run.Retry.On, result.ErrorCode)
	if isWanted && (p.run.SafeToRepeat || result.NotStarted) && mayRetry && p.retry() {
		p.TaskState.LastRun = store.Retry
		p.note("This was attempt %d. The run will be tried again.", p.TaskState.Inputs.Attempt)
		return
	}
	p.cancelSubtasks()
	if result.ErrorCode != shared.CodeCancelled { // Whoever cancelled the run knows of it.
		p.Alert = Failed
	}
	if !p.isFree() || client.HasEnded(view.Status) {
		return
	}
	p.needsPerson = !view.IsChat
	if !view.IsReviewer && !view.StatusSet {
		p.setStatus(client.Blocked, FailureReason+result.ErrorMessage)
	}
	if view.ParentWaits {
		p.Steps = append(p.Steps, Step{
			Kind: TellParent, Key: "parent", Purpose: "tell the parent task", IsOptional: true,
			Text: fmt.Sprintf("The sub-task %s failed.\n\n%s\n\n%s", view.Name, result.ErrorMessage, p.howToRetry()),
		})
	}
}

// FailureReason starts what a task shows that a failure has blocked.
const FailureReason = "The last run failed: "

func retriesOf(policy *agentconfig.Retry) int {
	if policy == nil {
		return MaxRetries
	}
	return policy.Attempts - 1
}

// retry arranges the next attempt, and reports whether it could. Paperclip holds a task whose second retry fails,
// however safe that is to repeat. So that attempt is left to the watcher, as is one for a run that Paperclip has not
// recorded, and every one of a config's own retry.
func (p *planner) retry() bool {
	canWait := p.run.View != nil && !p.view.IsReviewer && !p.view.IsChat
	switch {
	case p.run.Late && !p.result.NotStarted, p.run.IsLastTry:
		return false
	case canWait && (p.run.Late || p.run.IsLastWithoutHold || p.run.Retry != nil):
		if p.run.Retry != nil {
			if due := p.run.ResultAt.Add(p.run.Retry.DelayAfter(p.TaskState.Retries)); due.After(p.TaskState.RetryAt) {
				p.TaskState.RetryAt = due
			}
		}
		p.TaskState.WatcherRetries = true
		p.setStatus(client.Blocked, "Waiting for its next attempt.")
		return true
	default:
		p.Retries = !p.run.Late
		return p.Retries
	}
}

func failedState(result shared.Result) store.Ending {
	switch {
	case result.NotStarted:
		return store.Unstarted
	case result.ErrorCode == shared.CodeCancelled, result.ErrorCode == shared.CodePluginLost:
		return store.Interrupted
	default:
		return store.Failed
	}
}

// cancelSubtasks takes back those of a set that could not be completed, or they would keep the task from being woken.
func (p *planner) cancelSubtasks() {
	if len(p.result.Subtasks) > mostStartedSingly { // Each cancels itself.
		return
	}
	for i := range p.result.Subtasks {
		if key := subtaskKey(i); p.run.Made[key] != "" {
			p.Steps = append(p.Steps, Step{
				Kind:       MoveMade,
				Key:        "cancel-" + key,
				Purpose:    fmt.Sprint("cancel sub-task ", i+1),
				Of:         key,
				Status:     client.Cancelled,
				IsOptional: true,
			})
		}
	}
}
