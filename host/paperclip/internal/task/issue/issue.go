// Package issue reads a task in Paperclip, which calls it an issue.
package issue

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Status is a task's.
type Status = shared.TaskStatus

// The statuses.
const (
	Backlog    Status = "backlog"
	Todo       Status = "todo"
	InProgress Status = "in_progress"
	InReview          = shared.TaskInReview
	Blocked           = shared.TaskBlocked
	Done              = shared.TaskDone
	Cancelled  Status = "cancelled"
)

// HasEnded reports whether a task of that status is done or cancelled.
func HasEnded(status Status) bool { return status == Done || status == Cancelled }

// Task is a task, as one run can reach it.
type Task struct {
	api.Client
	ID, CompanyID, AgentID string
}

// View is how a task stands when a run has ended, before anything is delivered to it.
type View struct {
	Status Status `json:"status"`
	// Name is the short one, such as ETL-7.
	Name string `json:"name,omitempty"`
	// IsOurs is true when the run's agent is the assignee.
	IsOurs bool `json:"isOurs"`
	// Moved is true when someone else has changed the status or the assignee since the wake.
	Moved bool `json:"moved,omitempty"`
	// Commented, Changed and StatusSet are what the command itself did.
	Commented bool `json:"commented,omitempty"`
	Changed   bool `json:"changed,omitempty"`
	StatusSet bool `json:"statusSet,omitempty"`

	// HasReviewers is true when "done" and "in_review" would pass the task to one. IsReviewer, when the agent is that one.
	HasReviewers bool `json:"hasReviewers,omitempty"`
	IsReviewer   bool `json:"isReviewer,omitempty"`
	HasBlockers  bool `json:"hasBlockers,omitempty"`
	// Pending is an open question or confirmation.
	Pending     Interaction `json:"pending,omitzero"`
	HasApproval bool        `json:"hasApproval,omitempty"`

	// Ancestors are ids, the parent's first.
	Ancestors []string `json:"ancestors,omitempty"`
	// ParentWaits is true when the parent is open, and its agent made this task.
	ParentWaits bool `json:"parentWaits,omitempty"`
	// Creator is the agent that made this task, if one did.
	Creator   string `json:"creator,omitempty"`
	ProjectID string `json:"projectId,omitempty"`
	GoalID    string `json:"goalId,omitempty"`
}

// Look takes the mark of the wake. It also returns the history, which is never older than the view's status.
func (t Task) Look(ctx context.Context, mark time.Time) (View, History, error) {
	row, err := t.Get(ctx, "issues", t.ID)
	if err != nil {
		return View{}, nil, err
	}
	all, err := t.History(ctx)
	if err != nil {
		return View{}, nil, err
	}
	parent, review := row.Get("ancestors.0"), row.Get("executionState.status").Str
	_, moved := all.After(mark).MoveByOthers(t.RunID)
	view := View{
		Status: Status(row.Get("status").Str), Name: row.Get("identifier").Str, IsOurs: row.Get("assigneeAgentId").Str == t.AgentID, Moved: moved,
		HasReviewers: row.Get("executionPolicy.stages.0").Exists() && review != "completed" && review != "pending", IsReviewer: review == "pending",
		HasBlockers: slices.ContainsFunc(row.Get("blockedBy.#.status").Array(), func(status gjson.Result) bool { return Status(status.Str) != Done }),
		ProjectID:   row.Get("projectId").Str, GoalID: row.Get("goalId").Str, Creator: row.Get("createdByAgentId").Str,
	}
	if view.Creator != "" && view.Creator == parent.Get("assigneeAgentId").Str {
		status := Status(parent.Get("status").Str)
		view.ParentWaits = !HasEnded(status) && status != Backlog
	}
	for _, id := range row.Get("ancestors.#.id").Array() {
		view.Ancestors = append(view.Ancestors, id.Str)
	}
	for _, event := range all {
		if event.RunID == t.RunID && event.Actor == byAgent {
			view.Commented = view.Commented || event.Action == commented
			view.Changed = view.Changed || event.Action == updated
			view.StatusSet = view.StatusSet || event.Status != ""
		}
	}
	err = t.findPending(ctx, all, &view)
	return view, all, err
}

func (t Task) findPending(ctx context.Context, history History, view *View) error {
	if history.has("issue.thread_interaction_created") {
		rows, err := t.Get(ctx, "issues", t.ID, "interactions")
		if err != nil {
			return err
		}
		view.Pending = ReadInteraction(rows.Get(`#(status=="pending")#|@reverse|0`))
	}
	rows, err := t.Get(ctx, "issues", t.ID, "approvals")
	view.HasApproval = rows.Get(`#(status=="pending")`).Exists() || rows.Get(`#(status=="revision_requested")`).Exists()
	return err
}

// Child is a sub-task.
type Child struct {
	ID, Name, Title string
	Status          Status
	// MadeBy is the run that created it, if one did.
	MadeBy string
	// Assignee is an agent.
	Assignee string
}

// Children lists the task's sub-tasks.
func (t Task) Children(ctx context.Context) (children []Child, err error) {
	const page = 1000
	for {
		query := url.Values{"parentId": {t.ID}, "limit": {strconv.Itoa(page)}, "offset": {strconv.Itoa(len(children))}}
		list, err := t.List(ctx, query, "companies", t.CompanyID, "issues")
		rows := list.Get("#.[id,identifier,title,status,originRunId,assigneeAgentId]").Array()
		for _, row := range rows {
			children = append(children, Child{row.Get("0").Str, row.Get("1").Str, row.Get("2").Str, Status(row.Get("3").Str), row.Get("4").Str, row.Get("5").Str})
		}
		if err != nil || len(rows) < page {
			return children, err
		}
	}
}

// HasChild reports whether a sub-task has one of the statuses. Its cost does not grow with their number.
func (t Task) HasChild(ctx context.Context, statuses ...Status) (bool, error) {
	names := make([]string, len(statuses))
	for i, status := range statuses {
		names[i] = string(status)
	}
	list, err := t.List(ctx, url.Values{"parentId": {t.ID}, "status": {strings.Join(names, ",")}, "limit": {"1"}}, "companies", t.CompanyID, "issues")
	return list.Get("0").Exists(), err
}
