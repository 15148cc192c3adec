package deliver

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/plan"
)

// These end a script that delegates without end: the levels and the tasks of a tree, and one task's sets in a row.
const maxDepth, maxTreeSize, maxRounds = 5, 2000, 20

// checkSubtasks finds what Paperclip would refuse halfway, before anything is created.
func (d *Delivery) checkSubtasks(ctx context.Context) error {
	if err := d.checkTree(ctx); err != nil {
		return err
	}
	rows, err := d.Task.Get(ctx, "companies", d.Task.CompanyID, "agents")
	if err != nil {
		return err
	}
	byName := map[string][]string{}
	for _, row := range rows.ForEach {
		if status := row.Get("status").Str; status != "terminated" && status != "pending_approval" {
			id, name := row.Get("id").Str, strings.ToLower(strings.TrimSpace(row.Get("name").Str))
			byName[id], byName[name] = []string{id}, append(byName[name], id)
		}
	}
	d.assignees = make([]string, len(d.Run.Result.Subtasks))
	for i, subtask := range d.Run.Result.Subtasks {
		for _, asked := range []string{subtask.AssigneeAgentID, subtask.Assignee} {
			switch ids := byName[strings.ToLower(strings.TrimSpace(asked))]; {
			case asked == "":
			case len(ids) == 0:
				return fmt.Errorf("sub-task %d (%.100s) is for %.100q, and the company has no such agent at work", i+1, subtask.Title, asked)
			case len(ids) > 1 || d.assignees[i] != "" && d.assignees[i] != ids[0]:
				return fmt.Errorf("sub-task %d (%.100s) names more than one agent; give it assigneeAgentId alone", i+1, subtask.Title)
			default:
				d.assignees[i] = ids[0]
			}
		}
	}
	return nil
}

func (d *Delivery) checkTree(ctx context.Context) error {
	line := append([]string{d.Task.ID}, d.Run.View.Ancestors...)
	switch {
	case len(line) > maxDepth:
		return fmt.Errorf("sub-tasks may be %d levels deep, and this task is at the last", maxDepth)
	case d.Run.Standing.Rounds >= maxRounds:
		return fmt.Errorf("this task has made sub-tasks %d times in a row; tell a join from the first run by PAPERCLIP_WAKE_REASON", maxRounds)
	}
	tree, err := d.Task.Get(ctx, "issues", line[len(line)-1], "cost-summary")
	if err != nil {
		return err
	}
	children, err := d.Task.Children(ctx)
	if err != nil {
		return err
	}
	size, open := int(tree.Get("issueCount").Int())+len(d.Run.Result.Subtasks), 0
	for _, child := range children {
		if child.MadeBy == d.Run.ID {
			size--
		} else if !issue.HasEnded(child.Status) {
			open++
		}
	}
	if size > maxTreeSize {
		return fmt.Errorf("they would make a tree of %d tasks, and it may have %d", size, maxTreeSize)
	}
	if note := fmt.Sprintf("This task has %d earlier sub-tasks that are open. Paperclip wakes it only when those have ended too.", open); open > 0 && !slices.Contains(d.Run.Notes, note) {
		d.Run.Notes = append(d.Run.Notes, note)
	}
	return nil
}

func (d *Delivery) createSubtask(ctx context.Context, step plan.Step) error {
	subtask, view := d.Run.Result.Subtasks[step.Index], d.Run.View
	fields := api.Object{
		"title": subtask.Title, "description": issue.Describe(subtask.Description, subtask.Params), "assigneeAgentId": d.assignees[step.Index], "status": step.Status,
		"parentId": d.Task.ID, "requestDepth": len(view.Ancestors) + 1, "projectId": view.ProjectID, "goalId": view.GoalID,
		"idempotencyKey": d.Run.ID + ":" + step.Key, "allowDuplicate": true,
	}
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == "" })
	row, err := d.Task.Call(ctx, http.MethodPost, fields, "companies", d.Task.CompanyID, "issues")
	if err == nil {
		d.made(step.Key, row.Get("id").Str)
	}
	return err
}

// moveMade moves a task only from where it was created.
func (d *Delivery) moveMade(ctx context.Context, step plan.Step, mayHaveHappened bool) error {
	made := d.Task
	made.ID = d.Run.Made[step.Of]
	if mayHaveHappened || step.Status == issue.Cancelled {
		history, err := made.History(ctx)
		if move, moved := history.LastMove(); err != nil || moved && !move.Creates {
			return err
		}
	}
	_, err := made.Call(ctx, http.MethodPatch, api.Object{"status": step.Status}, "issues", made.ID)
	return err
}

// wakeParent is for the last sub-task to end of a set that goes on past failures. Beside a blocked one, Paperclip wakes nobody.
func (d *Delivery) wakeParent(ctx context.Context, mayHaveHappened bool) error {
	parent := d.Task
	parent.ID = d.Run.View.Ancestors[0]
	if standing, err := d.Claim.StandingOf(d.Run.View.Creator, parent.ID); standing == nil || !standing.Continues {
		return err
	}
	if isOpen, err := parent.HasChild(ctx, issue.Backlog, issue.Todo, issue.InProgress, issue.InReview); isOpen || err != nil {
		return err
	}
	if isBlocked, err := parent.HasChild(ctx, issue.Blocked); !isBlocked || err != nil {
		return err
	}
	return d.comment(ctx, parent.ID, fmt.Sprintf("The sub-task %s is done, and no other is under way.", d.Run.View.Name), mayHaveHappened)
}

// wakeForJoin leaves it to a run that is there already, which waits for this delivery and reads the sub-tasks then.
func (d *Delivery) wakeForJoin(ctx context.Context) error {
	if isOpen, err := d.Task.HasChild(ctx, issue.Backlog, issue.Todo, issue.InProgress, issue.InReview, issue.Blocked); isOpen || err != nil {
		return err
	}
	row, err := d.Task.Get(ctx, "issues", d.Task.ID)
	status, next := issue.Status(row.Get("status").Str), row.Get("executionRunId").Str
	if err != nil || next != "" && next != d.Run.ID || status == issue.Backlog || issue.HasEnded(status) || row.Get("assigneeAgentId").Str != d.Task.AgentID {
		return err
	}
	_, err = d.Task.Call(ctx, http.MethodPost, api.Object{
		"source": "automation", "triggerDetail": "system", "reason": "issue_children_completed", "payload": api.Object{"issueId": d.Task.ID}, "idempotencyKey": "join:" + d.Run.ID,
	}, "agents", d.Task.AgentID, "wakeup")
	return err
}
