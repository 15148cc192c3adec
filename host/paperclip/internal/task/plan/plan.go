// Package plan says what a run's result asks of Paperclip. It is pure: the same run gives the same steps, on any host.
package plan

import (
	"fmt"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Kind is what a step does.
type Kind int

// The kinds.
const (
	Upload Kind = iota
	Bill
	// Look fills in the run's View, on which the rest of its plan depends.
	Look
	Comment
	Ask
	CheckSubtasks
	HoldSubtasks
	CreateSubtask
	SetStatus
	// MoveMade sets the status of a task that an earlier step made.
	MoveMade
	TellParent
	// KeepOutcome stores the result for the parent's join, and WakeParent calls for that when Paperclip would not.
	KeepOutcome
	WakeParent
	// WakeForJoin makes up for the wake of the last sub-task's end, which Paperclip merges into a run that is under way.
	WakeForJoin
	// RestoreMove undoes the block with which Paperclip answers a lost run, where a person had moved the task.
	RestoreMove
)

// Step is one thing to do. Doing it twice has the effect of doing it once.
type Step struct {
	Kind Kind
	// Key is the same for the same step in every plan of a run.
	Key string
	// Purpose completes "Could not ...".
	Purpose string
	// IsOptional is true when the run does not fail with the step.
	IsOptional bool

	// Index is that of the file or the sub-task, and Of the key of the step that made the task to move.
	Index int
	Of    string
	// Status is the one to set, or to ask a confirmation of.
	Status issue.Status
	// Text is a comment, and Reason what a blocked task shows.
	Text, Reason string
	// RemindAt, unless zero, is when a task in review is to wake its agent.
	RemindAt time.Time
}

// Plan is the steps of a delivery, and where they lead.
type Plan struct {
	Steps []Step
	// After are steps that must wait until Paperclip has recorded the run.
	After []Step
	// Standing is the task's once the steps are done.
	Standing record.Standing
	// Retries is true when Paperclip is to run the task again.
	Retries bool
	// SavesState is true when all that the result asked for is among the steps, so that the agent may go on from there.
	SavesState bool
	// Comment is what the task's page is to say of the run.
	Comment string
}

// planner holds a plan while it is made.
type planner struct {
	Plan
	run    *record.Run
	result shared.Result
	view   issue.View
	notes  []string
}

// For takes a run that has a result.
func For(run *record.Run) Plan {
	p := planner{Plan: Plan{Standing: run.Standing}, run: run, result: *run.Result}
	if run.View != nil {
		p.view = *run.View
	}
	switch {
	case run.Skip != nil:
		p.putBack()
	case p.result.ErrorCode != "":
		p.fail()
	default:
		p.succeed()
	}
	if len(p.Standing.Subtasks) > 0 && p.result.ErrorCode == "" && !run.Late && p.isFree() && (run.Skip == nil || !run.Skip.SawAllEnded) {
		p.After = append(p.After, Step{Kind: WakeForJoin, Key: "wake-for-join", Purpose: "look whether the sub-tasks have ended", IsOptional: true})
	}
	p.Comment = p.comment()
	onTask := p.withComment(p.Steps)
	p.Steps = p.beforeLook()
	switch {
	case run.TaskID == "":
		p.After = nil
	case run.View == nil:
		p.Steps, p.After = append(p.Steps, Step{Kind: Look, Key: "look", Purpose: "read the task"}), nil
	default:
		if run.IsSubtask && run.Skip == nil {
			p.Steps = append(p.Steps, Step{Kind: KeepOutcome, Key: "outcome-" + string(p.result.ErrorCode), Purpose: "keep the result for the parent task"})
		}
		p.Steps = append(p.Steps, onTask...)
		if run.Late && p.view.Moved && p.view.IsOurs {
			p.Steps = append(p.Steps, Step{Kind: RestoreMove, Key: "restore", Purpose: "put the task back where a person had moved it", IsOptional: true})
		}
	}
	return p.Plan
}

// beforeLook are the steps that do not depend on how the task stands.
func (p *planner) beforeLook() (steps []Step) {
	if p.run.Late {
		steps = append(steps, Step{Kind: Bill, Key: "bill", Purpose: "bill the run"})
	}
	for i, file := range p.run.Files {
		steps = append(steps, Step{Kind: Upload, Key: fmt.Sprint("file-", i), Purpose: "attach " + file.Name, Index: i})
	}
	return steps
}

// withComment posts the comment where Paperclip would not, or too late. It posts none for a run that has commented.
func (p *planner) withComment(steps []Step) []Step {
	mustPost := p.run.Late || p.view.Commented || p.result.ErrorCode == shared.CodeDeliveryFailed
	for i, step := range steps {
		// A reviewer must give one. A parent is woken at once, with its children's last comments.
		if step.Kind == SetStatus && step.Status == issue.Done && (p.view.IsReviewer || len(p.view.Ancestors) > 0 && !mustPost) {
			steps[i].Text = p.Comment
			return steps
		}
	}
	if !mustPost {
		return steps
	}
	comment := Step{Kind: Comment, Key: "comment-" + string(p.result.ErrorCode), Purpose: "post the summary", Text: p.Comment, IsOptional: !p.isFree()}
	return append([]Step{comment}, steps...)
}

// isFree reports whether the status is the run's to set.
func (p *planner) isFree() bool { return p.view.IsOurs && !p.view.Moved }

func (p *planner) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

func statusStep(status issue.Status, reason string) Step {
	return Step{Kind: SetStatus, Key: "status-" + string(status), Purpose: fmt.Sprintf("set the task's status to %s", status), Status: status, Reason: reason}
}

// setStatus takes the reason that a blocked task is to show.
func (p *planner) setStatus(status issue.Status, reason string) {
	if status == issue.InReview && p.view.HasReviewers { // That would pass the task on, unfinished.
		status = issue.Blocked
	}
	// Paperclip cancels a run that cancels its task or passes it to a reviewer. But a run that has ended may not change a
	// task in progress, and Paperclip would wake the agent for one.
	if !p.run.Late && (status == issue.Cancelled || status == issue.Done && p.view.HasReviewers) {
		p.After, p.Standing.Parked = append(p.After, statusStep(status, reason)), status
		status = issue.Backlog
	}
	p.Steps = append(p.Steps, statusStep(status, reason))
}

func (p *planner) putBack() {
	skip, now := p.run.Skip, p.view.Status
	if skip.Status == "" || p.result.ErrorCode != "" || !p.isFree() {
		return
	}
	p.Standing.Parked = ""
	if skip.Settles {
		p.Standing.Asked = record.Asked{}
	}
	if !skip.RemindAt.IsZero() && !issue.HasEnded(now) {
		p.setStatus(skip.Status, p.result.Summary)
		p.Steps[len(p.Steps)-1].RemindAt = skip.RemindAt
	} else if now != skip.Status && (now == issue.InProgress || now == issue.Todo || skip.Settles && !issue.HasEnded(now)) {
		p.setStatus(skip.Status, p.result.Summary)
	}
}

func retryTime(text string) time.Time {
	at, _ := time.Parse(time.RFC3339, text) // Without one, any time will do.
	return at
}
