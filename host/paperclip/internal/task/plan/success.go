package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const askKey = "ask"

// mostStartedSingly leaves room within the 20 writes to other tasks that Paperclip allows a run. A larger set is created
// ready to start, and each of its runs waits until the set is whole. One blocker for all would not do: Paperclip
// deadlocks when that wakes ten tasks at once.
const mostStartedSingly = 15

const waitsForPerson, waitsForSubtasks = "Waiting for a person's reply.", "Waiting for its sub-tasks."

func subtaskKey(index int) string { return fmt.Sprint("subtask-", index) }

func (p *planner) succeed() {
	result, inputs := p.result, p.Standing.Inputs
	p.Standing.State, p.Standing.Cause = record.Open, ""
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
	case result.TaskStatus == issue.Done:
		p.close()
	case result.TaskStatus != "":
		p.confirm(result.TaskStatus)
	case p.view.StatusSet:
	case inputs.Answer.Outcome == shared.OutcomeRejected:
		p.note("The last result was rejected, so only a person or the command's own taskStatus closes this task.")
		p.confirm(cmp.Or(inputs.About, issue.InReview))
	default:
		p.closeIfNothingIsPending()
	}
}

func (p *planner) close() {
	p.Standing.State, p.Standing.Asked, p.Standing.Subtasks = record.Done, record.Asked{}, nil
	p.setStatus(issue.Done, "")
	if p.run.IsSubtask && p.view.ParentWaits && len(p.After) == 0 {
		p.Steps = append(p.Steps, Step{Kind: WakeParent, Key: "wake-parent", Purpose: "wake the parent task", IsOptional: true})
	}
}

func (p *planner) closeIfNothingIsPending() {
	view, setting := p.view, p.run.CloseOnSuccess
	closes := setting != nil && *setting || setting == nil && !view.Commented && !view.Changed
	// An answer does not take the task out of the status in which it waited, and Paperclip blocks that of a run that it lost.
	isUnderWay := view.Status == issue.InProgress || view.Status == issue.Todo || view.IsReviewer ||
		!issue.HasEnded(view.Status) && (p.run.Late || p.Standing.Inputs.Answer.Outcome != "" || len(p.Standing.Inputs.Subtasks) > 0)
	switch {
	case len(p.Standing.Subtasks) > 0:
		p.keepWaiting(issue.Blocked, waitsForSubtasks)
	case view.Pending.ID != "" && (closes || view.Pending.ID == p.Standing.Asked.ID):
		p.awaitPending()
		p.keepWaiting(cmp.Or(p.Standing.Asked.About, issue.InReview), waitsForPerson)
	case !closes:
	case view.HasBlockers:
		p.keepWaiting(issue.Blocked, "Waiting for another task.")
	case view.HasApproval:
		p.keepWaiting(issue.InReview, "Waiting for an approval.")
	case isUnderWay:
		p.close()
	}
}

func (p *planner) awaitPending() {
	if p.Standing.Asked.ID != p.view.Pending.ID {
		p.Standing.Asked = record.Asked{ID: p.view.Pending.ID}
	}
}

func (p *planner) keepWaiting(status issue.Status, reason string) {
	p.Standing.State = record.Waiting
	if !p.view.IsReviewer { // Its task is in review already, and any other status is a verdict.
		p.setStatus(status, reason)
	}
}

// confirm sets in_review or blocked. A task that has nothing to wait for gets a request for a person's confirmation.
func (p *planner) confirm(status issue.Status) {
	switch view := p.view; {
	case status == issue.InReview && view.HasReviewers:
		p.close()
		return
	case view.Pending.ID != "":
		p.awaitPending()
	case view.HasApproval, status == issue.Blocked && (view.HasBlockers || len(p.Standing.Subtasks) > 0):
	default:
		p.ask(status)
	}
	p.keepWaiting(status, waitsForPerson)
}

// ask takes the status to confirm, or none for the result's question.
func (p *planner) ask(about issue.Status) {
	p.Steps = append(p.Steps, Step{Kind: Ask, Key: askKey, Purpose: "ask a person", Status: about})
	p.Standing.Asked = record.Asked{ID: p.run.Made[askKey], About: about}
}

// wait starts no sub-task before all exist, and the task waits for them.
func (p *planner) wait() {
	if p.result.TaskStatus == issue.Done {
		p.note("taskStatus done was not acted on: the task waits for its question or sub-tasks.")
	}
	starts := p.createSubtasks()
	if question, err := shared.ParseQuestion(p.result.Question); err == nil && question.Prompt == p.view.Pending.Prompt {
		p.awaitPending()
	} else if err == nil {
		p.ask("")
	}
	if len(p.Standing.Subtasks) > 0 {
		p.keepWaiting(issue.Blocked, waitsForSubtasks)
	} else {
		p.keepWaiting(issue.InReview, waitsForPerson)
	}
	p.Steps = append(p.Steps, starts...)
}

// createSubtasks returns the steps that start them.
func (p *planner) createSubtasks() (starts []Step) {
	subtasks := p.result.Subtasks
	if len(subtasks) == 0 {
		return nil
	}
	p.Standing.Rounds++
	p.Standing.Continues = p.result.OnSubtaskFailure == shared.OnFailureContinue
	p.Standing.Subtasks = slices.Clip(p.Standing.Subtasks)
	p.Steps = append(p.Steps, Step{Kind: CheckSubtasks, Key: "check", Purpose: "create the sub-tasks"})
	isHeld := len(subtasks) > mostStartedSingly
	if isHeld {
		p.Steps = append(p.Steps, Step{Kind: HoldSubtasks, Key: "hold", Purpose: "hold the sub-tasks back"})
	}
	unassigned := 0
	for i, subtask := range subtasks {
		key, name := subtaskKey(i), fmt.Sprintf("sub-task %d (%.100s)", i+1, subtask.Title)
		create := Step{Kind: CreateSubtask, Key: key, Purpose: "create " + name, Index: i, Status: issue.Todo}
		if subtask.AssigneeAgentID+subtask.Assignee == "" {
			unassigned++
		}
		if !isHeld {
			create.Status = issue.Backlog
			starts = append(starts, Step{Kind: MoveMade, Key: "start-" + key, Purpose: "start " + name, Of: key, Status: issue.Todo})
		}
		p.Steps, p.Standing.Subtasks = append(p.Steps, create), append(p.Standing.Subtasks, p.run.Made[key])
	}
	if unassigned > 0 {
		p.note("%d of the sub-tasks have no assignee, and wait for a person to give them one.", unassigned)
	}
	return starts
}
