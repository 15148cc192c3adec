package operate

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
)

// The states of a task that needs a person.
const (
	failed = "failed"
	held   = "held"
	stuck  = "stuck"
	asking = "asking"
)

// openStatuses has Todo and "in progress" because a task stays held when it is moved there.
var openStatuses = []client.Status{client.Blocked, client.InReview, client.Todo, client.InProgress}

// Task is a paperclip.Task.
type Task struct {
	Task, ID, Agent, State string
	Since                  time.Time
	Cause, Next            string
}

// Tasks lists those of this adapter's agents that need a person, oldest first.
func (s Server) Tasks(ctx context.Context) ([]Task, error) {
	companies, err := s.API.Companies(ctx)
	all := []Task{}
	for _, company := range companies {
		found, err := s.tasksOf(ctx, company.ID)
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	slices.SortStableFunc(all, func(a, b Task) int { return a.Since.Compare(b.Since) })
	return all, err
}

func (s Server) tasksOf(ctx context.Context, companyID string) (found []Task, err error) {
	agents, err := s.API.Agents(ctx, companyID)
	ours := map[string]client.Agent{}
	for _, agent := range agents {
		if slices.Contains(s.Types, agent.AdapterType) {
			ours[agent.ID] = agent
		}
	}
	if len(ours) == 0 {
		return nil, err
	}
	open, err := s.API.Tasks(ctx, companyID, openStatuses...)
	if err != nil {
		return nil, err
	}
	open = slices.DeleteFunc(open, func(task client.Summary) bool { return ours[task.AssigneeAgentID].ID == "" })
	needs, err := s.needsOf(ctx, open)
	for i, task := range open {
		need, agent := needs[i], ours[task.AssigneeAgentID]
		if need.state == "" {
			continue
		}
		next := rules.RetryCommand(task.Identifier)
		if need.state == asking {
			next = "open " + client.TaskPage(s.API.URL, task.Identifier)
		}
		if agent.Status == "paused" {
			need.cause += " Its agent is paused."
		}
		found = append(found, Task{
			task.Identifier,
			task.ID,
			agent.Name,
			need.state,
			cmp.Or(task.BlockedTransitionAt, task.UpdatedAt),
			need.cause,
			next,
		})
	}
	return found, err
}

// need is why a task waits for a person. The zero value is for one that does not.
type need struct{ state, cause string }

// needsOf returns each task's. A parent is stuck as soon as a sub-task in the list is, before its watcher has seen
// that.
func (s Server) needsOf(ctx context.Context, tasks []client.Summary) ([]need, error) {
	const callsAtOnce = 4
	needs, states := make([]need, len(tasks)), make([]store.TaskState, len(tasks))
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for i, task := range tasks {
		group.Go(func() (err error) {
			states[i] = s.stateOf(task)
			needs[i], err = s.needOf(working, task, states[i])
			return err
		})
	}
	err := group.Wait()
	obstacles := map[string]string{}
	for i, task := range tasks {
		if state := needs[i].state; state != "" && state != asking {
			obstacles[task.ID] = fmt.Sprintf("%s (%s)", task.Identifier, state)
		}
	}
	for i := range tasks {
		var names []string
		for _, id := range states[i].Subtasks {
			if obstacle := obstacles[id]; obstacle != "" &&
				(!states[i].Continues || !strings.HasSuffix(obstacle, "("+failed+")")) {
				names = append(names, obstacle)
			}
		}
		if names != nil && (needs[i].state == "" || needs[i].state == stuck) {
			needs[i] = need{stuck, fmt.Sprintf("It waits for %.300s.", strings.Join(names, ", "))}
		}
	}
	return needs, err
}

// needOf makes no call for a task whose record shows that it waits for something that will come.
func (s Server) needOf(ctx context.Context, task client.Summary, state store.TaskState) (need, error) {
	isWaiting := task.Status == client.Blocked || task.Status == client.InReview
	hasFailed := state.LastRun.IsFailure() && !state.WatcherRetries
	mayBeHeld := hasFailed || state.WasLate || task.ActiveRecoveryAction != nil ||
		state.LastRun == "" && task.Status == client.Blocked
	if task.ExecutionRunID != "" || !mayBeHeld && !isWaiting {
		return need{}, nil
	}
	var details client.Details
	if mayBeHeld {
		var err error
		if details, err = s.task(task).Read(ctx); client.StatusOf(err) == http.StatusNotFound {
			return need{}, nil
		} else if err != nil {
			return need{}, err
		}
	}
	shown, showsFailure := strings.CutPrefix(task.UnblockDescriptor.Action, rules.FailureReason)
	switch isStopped := details.IsHeld() || task.Status == client.Blocked; {
	case isStopped && (state.LastRun == store.Failed || state.LastRun == store.Unstarted || state.LastRun == "" && showsFailure):
		return need{failed, cmp.Or(state.Cause, shown)}, nil
	case details.IsHeld() || isStopped && hasFailed:
		return need{held, cmp.Or(state.Cause, "Paperclip has stopped it, and does not start it again by itself.")}, nil
	case isWaiting && state.IsStuck:
		return need{stuck, cmp.Or(shown, "Its sub-tasks cannot go on.")}, nil
	case isWaiting && (state.Asked.ID != "" || state.LastRun == ""):
		interactions, err := s.task(task).Interactions(ctx)
		if at := slices.IndexFunc(interactions, func(i client.Interaction) bool { return i.IsOpen }); at >= 0 {
			return need{asking, cmp.Or(interactions[at].Prompt, "It waits for a confirmation.")}, err
		}
		return need{}, err
	default:
		return need{}, nil
	}
}
