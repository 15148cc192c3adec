// Package gather turns a wake into "run with these inputs" or "do not run, and put this back". What the task is owed
// decides, because a wake's reason is only the last of those that Paperclip has merged.
package gather

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// patience is how long Paperclip may fail to answer before a run.
const patience, conflictTime = 30 * time.Second, time.Second

// Decision is what to do about a wake.
type Decision struct {
	// Standing has the run's inputs.
	Standing record.Standing
	// Mark is where the task's history stands.
	Mark   time.Time
	Params json.RawMessage
	// MadeBy is the run that created the task, if nobody has moved it since.
	MadeBy string
	// IsSubtask is true when a run created it.
	IsSubtask bool
	// Result, unless nil, takes the place of a run. With Skip, the task's standing stays as it is.
	Result *shared.Result
	Skip   *record.Skip
}

// Alone decides for a run that cannot ask Paperclip, because it has no task or no token.
func Alone(wake Wake, settings agentconfig.Task) Decision {
	f := facts{wake: wake, settings: settings, reply: wake.reply, isOurs: true, isAlone: true}
	if wake.reason == reasonRetry && settings.SafeToRepeat { // The first attempt asked for it, whatever woke that.
		f.settings.RunOn = nil
	}
	decision := f.decide()
	decision.Standing.Inputs.Reason, decision.Standing.Inputs.Attempt = wake.reason, wake.Retry+1
	if decision.Result == nil && wake.source == routineSource {
		decision.Result = withoutParams(errNoAccess)
	}
	return decision
}

// Gather asks Paperclip what the wake does not say. If it cannot, nothing runs.
func Gather(ctx context.Context, task issue.Task, claim *record.Claim, wake Wake, settings agentconfig.Task, standing record.Standing) Decision {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	f := facts{wake: wake, settings: settings, standing: standing, now: time.Now()}
	if err := api.Retry(ctx, conflictTime, func() error { return f.fetch(ctx, task, claim) }); err != nil {
		return Decision{Standing: standing, Skip: &record.Skip{}, Result: refusal("its task could not be read", err)}
	}
	decision := f.decide()
	decision.IsSubtask = f.history.WasCreatedByRun()
	if decision.Result == nil && (decision.IsSubtask || !f.history.WasCreatedByCall() && wake.source != "issue.create") {
		err := api.Retry(ctx, conflictTime, func() (err error) {
			decision.Params, err = fetchParams(ctx, task)
			return err
		})
		if err != nil {
			decision.Result = withoutParams(err)
		}
	}
	return decision
}

func refusal(why string, err error) *shared.Result {
	result := shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The command was not started, because %s: %v.", why, err))
	if api.IsTransient(err) {
		result.ErrorFamily = "transient_upstream"
	}
	return &result
}

// facts are all that a decision rests on.
type facts struct {
	wake     Wake
	settings agentconfig.Task
	standing record.Standing
	now      time.Time
	// isAlone is true when Paperclip cannot be asked, so that the wake is all that is known.
	isAlone bool

	history issue.History
	// isOurs is false when the agent was only mentioned on another's task.
	isOurs bool
	// ranBefore is true for a task without a standing that the agent has worked on since its last move.
	ranBefore bool
	// reply is the interaction that the task waits for, or else the wake's.
	reply issue.Interaction
	// children are those that the task waits for.
	children []issue.Child
	// failed counts those that are blocked by a failure, once all the others have ended.
	failed int
}

func (f *facts) fetch(ctx context.Context, task issue.Task, claim *record.Claim) (err error) {
	if f.history, err = task.History(ctx); err != nil {
		return err
	}
	f.isOurs = f.wake.isCheckedOut || f.wake.kind == agentconfig.WakeTask
	if !f.isOurs {
		row, err := task.Get(ctx, "issues", task.ID)
		if err != nil {
			return err
		}
		f.isOurs = row.Get("assigneeAgentId").Str == task.AgentID
	}
	if f.standing.State == "" && f.wake.kind != agentconfig.WakeTask {
		if f.ranBefore, err = ranSince(ctx, task, f.history); err != nil {
			return err
		}
	}
	if err := f.fetchReply(ctx, task); err != nil {
		return err
	}
	if err := f.fetchChildren(ctx, task); err != nil {
		return err
	}
	return f.countFailed(ctx, task, claim)
}

func ranSince(ctx context.Context, task issue.Task, history issue.History) (bool, error) {
	move, _ := history.LastMove()
	rows, err := task.Get(ctx, "issues", task.ID, "runs")
	return slices.ContainsFunc(rows.Array(), func(row gjson.Result) bool {
		return row.Get("status").Str == "succeeded" && row.Get("agentId").Str == task.AgentID && row.Get("contextIssueId").Str == task.ID &&
			row.Get("startedAt").Time().After(move.At)
	}), err
}

func (f *facts) fetchReply(ctx context.Context, task issue.Task) error {
	// A retry's context repeats the answer that an earlier run has had.
	f.reply = f.wake.reply
	if f.reply.ID == f.standing.Inputs.Interaction {
		f.reply = issue.Interaction{}
	}
	if f.standing.Asked.ID == "" || f.reply.ID != "" {
		return nil
	}
	rows, err := task.Get(ctx, "issues", task.ID, "interactions")
	f.reply = issue.Interaction{ID: f.standing.Asked.ID}
	for _, row := range rows.ForEach {
		if row.Get("id").Str == f.standing.Asked.ID {
			f.reply = issue.ReadInteraction(row)
		}
	}
	return err
}

func (f *facts) fetchChildren(ctx context.Context, task issue.Task) error {
	f.children = nil
	if len(f.standing.Subtasks) == 0 {
		return nil
	}
	all, err := task.Children(ctx)
	byID := map[string]issue.Child{}
	for _, child := range all {
		byID[child.ID] = child
	}
	for _, id := range f.standing.Subtasks {
		child, exists := byID[id]
		if !exists {
			child = issue.Child{ID: id, Name: "A sub-task", Title: "deleted or moved elsewhere", Status: issue.Cancelled}
		}
		f.children = append(f.children, child)
	}
	return err
}
