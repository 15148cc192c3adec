package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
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
	Status client.Status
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
	// TaskState is the task's once the steps are done.
	TaskState store.TaskState
	// Retries is true when Paperclip is to run the task again.
	Retries bool
	// SavesState is true when all that the result asked for is among the steps, so that the agent may go on from there.
	SavesState bool
	// Comment is what the task's page is to say of the run.
	Comment string
	// Alert is what the operator is to be told, or empty.
	Alert Alert
}

// Alert is an event of notify.json.
type Alert string

// The alerts.
const (
	Failed Alert = "failed"
	Stuck  Alert = "stuck"
	Asking Alert = "asking"
)

// planner holds a plan while it is made.
type planner struct {
	Plan
	run    *store.RunRecord
	result shared.Result
	view   client.View
	notes  []string
	// needsPerson is true when the task is left blocked until someone runs it again.
	needsPerson bool
}

// PlanFor takes a run that has a result.
func PlanFor(run *store.RunRecord) Plan {
	p := planner{Plan: Plan{TaskState: run.TaskState}, run: run, result: *run.Result}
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
	p.TaskState.WasLate = run.Late
	mayMissJoin := len(p.TaskState.Subtasks) > 0 && (run.Skip == nil || !run.Skip.SawAllEnded)
	if mayMissJoin && p.result.ErrorCode == "" && !run.Late && p.isFree() {
		p.After = append(p.After,
			Step{Kind: WakeForJoin, Key: "wake-for-join", Purpose: "look whether the sub-tasks have ended", IsOptional: true})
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
			p.Steps = append(p.Steps, Step{
				Kind:    KeepOutcome,
				Key:     "outcome-" + string(p.result.ErrorCode),
				Purpose: "keep the result for the parent task",
			})
		}
		p.Steps = append(p.Steps, onTask...)
		if run.Late && p.view.Moved && p.view.IsOurs {
			p.Steps = append(p.Steps,
				Step{Kind: RestoreMove, Key: "restore", Purpose: "put the task back where a person had moved it", IsOptional: true})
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
		if step.Kind == SetStatus && step.Status == client.Done &&
			(p.view.IsReviewer || len(p.view.Ancestors) > 0 && !mustPost) {
			steps[i].Text = p.Comment
			return steps
		}
	}
	if !mustPost {
		return steps
	}
	comment := Step{
		Kind:       Comment,
		Key:        "comment-" + string(p.result.ErrorCode),
		Purpose:    "post the summary",
		Text:       p.Comment,
		IsOptional: !p.isFree(),
	}
	return append([]Step{comment}, steps...)
}

// isFree reports whether the status is the run's to set.
func (p *planner) isFree() bool { return p.view.IsOurs && !p.view.Moved }

func (p *planner) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

func statusStep(status client.Status, reason string) Step {
	return Step{
		Kind:    SetStatus,
		Key:     "status-" + string(status),
		Purpose: fmt.Sprintf("set the task's status to %s", status),
		Status:  status,
		Reason:  reason,
	}
}

// setStatus takes the reason that a blocked task is to show.
func (p *planner) setStatus(status client.Status, reason string) {
	if p.view.IsChat {
		return
	}
	if status == client.InReview && p.view.HasReviewers { // That would pass the task on, unfinished.
		status = client.Blocked
	}
	// Paperclip cancels a run that cancels its task or passes it to a reviewer. But a run that has ended may not change a
	// task in progress, and Paperclip would wake the agent for one.
	if !p.run.Late && (status == client.Cancelled || status == client.Done && p.view.HasReviewers) {
		p.After, p.TaskState.DeferredStatus = append(p.After, statusStep(status, reason)), status
		status = client.Backlog
	}
	p.Steps = append(p.Steps, statusStep(status, reason))
}

func (p *planner) putBack() {
	skip, now := p.run.Skip, p.view.Status
	if skip.Status == "" || p.result.ErrorCode != "" || !p.isFree() {
		return
	}
	p.TaskState.DeferredStatus, p.needsPerson = "", skip.NeedsPerson
	if skip.IsNews {
		p.Alert = Stuck
	}
	if skip.Settles {
		p.TaskState.Asked = store.Asked{}
	}
	if !skip.RemindAt.IsZero() && !client.HasEnded(now) && !p.view.IsChat {
		p.setStatus(skip.Status, p.result.Summary)
		p.Steps[len(p.Steps)-1].RemindAt = skip.RemindAt
	} else if now != skip.Status && (now == client.InProgress || now == client.Todo || skip.Settles && !client.HasEnded(now)) {
		p.setStatus(skip.Status, p.result.Summary)
	}
}

func retryTime(text string) time.Time {
	at, _ := time.Parse(time.RFC3339, text) // Without one, any time will do.
	return at
}

const maxSummaryBytes, mostListed = 20 << 10, 30

// comment is what the task is told. Left to itself, Paperclip drops a summary that opens like narration, says nothing
// of a failure's cause, and runs a job again that said nothing.
func (p *planner) comment() string {
	text := strings.TrimSpace(p.result.Summary)
	if !strings.Contains(text, p.result.ErrorMessage) {
		text = strings.TrimSpace(p.result.ErrorMessage + "\n\n" + text)
	}
	parts := []string{
		cmp.Or(strings.ToValidUTF8(text[:min(len(text), maxSummaryBytes)], ""), "The run succeeded, with no summary."),
	}
	if leftOut := p.result.LeftOut; len(leftOut) > 0 {
		if len(leftOut) > mostListed {
			leftOut = append(leftOut[:mostListed:mostListed],
				fmt.Sprintf("And %d more, which the run's log names.", len(leftOut)-mostListed))
		}
		parts = append(parts, "Left out:\n\n- "+strings.Join(leftOut, "\n- "))
	}
	parts = slices.Concat(parts, p.notes, p.run.Notes)
	if p.run.Late {
		parts = append(parts, LateNote(p.run.ID))
	}
	if p.needsPerson {
		parts = append(parts, p.howToRetry())
	}
	return strings.Join(parts, "\n\n")
}

func (p *planner) howToRetry() string {
	what := "it"
	if len(p.TaskState.Subtasks) > 0 {
		what = "those sub-tasks"
	}
	return fmt.Sprintf("To run %s again: `%s`", what, RetryCommand(cmp.Or(p.view.Name, p.run.TaskID)))
}

// RetryCommand frees a task, which it takes by its key.
func RetryCommand(task string) string { return "adapter-host paperclip retry " + task }

// LateNote ends the comment of a run that Paperclip did not record.
func LateNote(runID string) string {
	return fmt.Sprintf(
		"Paperclip or its adapter was restarted during run %s, so its log here may be incomplete. If this task is open, Paperclip may hold it until you retry it.",
		runID,
	)
}
