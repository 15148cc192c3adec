package task

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
)

// These end a script that delegates without end: the levels and the tasks of a tree, and one task's sets in a row.
const maxDepth, maxTreeSize, maxRounds = 5, 2000, 20

// checkSubtasks finds what Paperclip would refuse halfway, before anything is created.
func (d *delivery) checkSubtasks(ctx context.Context) error {
	if err := d.checkTree(ctx); err != nil {
		return err
	}
	agents, err := d.task.Agents(ctx, d.task.CompanyID)
	if err != nil {
		return err
	}
	byName := map[string][]string{}
	for _, agent := range agents {
		if agent.Status != "terminated" && agent.Status != "pending_approval" {
			id, name := agent.ID, strings.ToLower(strings.TrimSpace(agent.Name))
			byName[id], byName[name] = []string{id}, append(byName[name], id)
		}
	}
	d.assignees = make([]string, len(d.run.Result.Subtasks))
	for i, subtask := range d.run.Result.Subtasks {
		for _, asked := range []string{subtask.AssigneeAgentID, subtask.Assignee} {
			switch ids := byName[strings.ToLower(strings.TrimSpace(asked))]; {
			case asked == "":
			case len(ids) == 0:
				return fmt.Errorf("sub-task %d (%.100s) is for %.100q, and the company has no such agent at work", i+1,
					subtask.Title, asked)
			case len(ids) > 1 || d.assignees[i] != "" && d.assignees[i] != ids[0]:
				return fmt.Errorf("sub-task %d (%.100s) names more than one agent; give it assigneeAgentId alone", i+1,
					subtask.Title)
			default:
				d.assignees[i] = ids[0]
			}
		}
	}
	return nil
}

func (d *delivery) checkTree(ctx context.Context) error {
	line := append([]string{d.task.ID}, d.run.View.Ancestors...)
	switch {
	case len(line) > maxDepth:
		return fmt.Errorf("sub-tasks may be %d levels deep, and this task is at the last", maxDepth)
	case d.run.TaskState.Rounds >= maxRounds:
		return fmt.Errorf(
			"this task has made sub-tasks %d times in a row; tell a join from the first run by PAPERCLIP_WAKE_REASON", maxRounds)
	}
	tree, err := d.task.Other(line[len(line)-1]).Costs(ctx)
	if err != nil {
		return err
	}
	children, err := d.task.Subtasks(ctx)
	if err != nil {
		return err
	}
	size, open := tree.IssueCount+len(d.run.Result.Subtasks), 0
	for _, child := range children {
		if child.OriginRunID == d.run.ID {
			size--
		} else if !client.HasEnded(child.Status) {
			open++
		}
	}
	if size > maxTreeSize {
		return fmt.Errorf("they would make a tree of %d tasks, and it may have %d", size, maxTreeSize)
	}
	note := fmt.Sprintf(
		"This task has %d earlier sub-tasks that are open. Paperclip wakes it only when those have ended too.", open)
	if open > 0 && !slices.Contains(d.run.Notes, note) {
		d.run.Notes = append(d.run.Notes, note)
	}
	return nil
}

func (d *delivery) createSubtask(ctx context.Context, step rules.Step) error {
	subtask, view := d.run.Result.Subtasks[step.Index], d.run.View
	id, err := d.task.CreateSubtask(ctx, client.NewSubtask{
		Title: subtask.Title, Description: client.Describe(subtask.Description, subtask.Params),
		AssigneeAgentID: d.assignees[step.Index], Status: step.Status, Depth: len(view.Ancestors) + 1,
		ProjectID: view.ProjectID, GoalID: view.GoalID, Key: d.run.ID + ":" + step.Key,
	})
	if err == nil {
		d.made(step.Key, id)
	}
	return err
}

// moveMade moves a task only from where it was created.
func (d *delivery) moveMade(ctx context.Context, step rules.Step, mayHaveHappened bool) error {
	made := d.task.Other(d.run.Made[step.Of])
	if mayHaveHappened || step.Status == client.Cancelled {
		history, err := made.History(ctx)
		if move, moved := history.LastMove(); err != nil || moved && !move.Creates {
			return err
		}
	}
	_, err := made.Update(ctx, client.Update{Status: step.Status})
	return err
}

// wakeParent is for the last sub-task to end of a set that goes on past failures. Beside a blocked one, Paperclip wakes
// nobody.
func (d *delivery) wakeParent(ctx context.Context, mayHaveHappened bool) error {
	parent := d.task.Other(d.run.View.Ancestors[0])
	if state, err := d.claim.TaskStateOf(d.run.View.Creator, parent.ID); state == nil || !state.Continues {
		return err
	}
	if isOpen, err := parent.HasSubtask(ctx, client.Backlog, client.Todo, client.InProgress, client.InReview); isOpen ||
		err != nil {
		return err
	}
	if isBlocked, err := parent.HasSubtask(ctx, client.Blocked); !isBlocked || err != nil {
		return err
	}
	return d.comment(ctx, parent.ID, fmt.Sprintf("The sub-task %s is done, and no other is under way.", d.run.View.Name),
		mayHaveHappened)
}

// wakeForJoin leaves it to a run that is there already, which waits for this delivery and reads the sub-tasks then.
func (d *delivery) wakeForJoin(ctx context.Context) error {
	if isOpen, err := d.task.HasSubtask(ctx, client.Backlog, client.Todo, client.InProgress, client.InReview,
		client.Blocked); isOpen ||
		err != nil {
		return err
	}
	now, err := d.task.Read(ctx)
	hasNextRun := now.ExecutionRunID != "" && now.ExecutionRunID != d.run.ID
	if err != nil || hasNextRun || !isActive(now.Summary, d.task.AgentID) {
		return err
	}
	return d.task.Wake(ctx, d.task.AgentID, d.task.ID, rules.ReasonJoin, "join:"+d.run.ID)
}
