package task

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

const (
	// readTimeout is how long Paperclip may fail to answer before a run.
	readTimeout = 30 * time.Second
	// routineSource is in the context of a routine's first wake only.
	routineSource = "routine.dispatch"
	// maxTriggers is the most that Paperclip lists.
	maxTriggers = 200
)

// read retries a call that comes before a run. It gets more time for a download.
func read(ctx context.Context, more time.Duration, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout+more)
	defer cancel()
	return client.Retry(ctx, conflictTime, func() error { return attempt(ctx) })
}

// refuse is the result of a run that Paperclip's answers keep from starting.
func (w *wake) refuse(why string, err error) *shared.Result {
	result := shared.Refusal(shared.CodeSpawnFailed,
		w.masked(fmt.Sprintf("The command was not started, because %s: %v.", why, err)))
	if client.IsTransient(err) {
		result.ErrorFamily = "transient_upstream"
	}
	return &result
}

// decide asks Paperclip what the wake does not say, and puts the rules' decision into the run. If Paperclip cannot be
// asked, nothing runs. It returns the run that created the task, if nobody has moved it since.
func (w *wake) decide(ctx context.Context, claim *store.Claim, run *store.RunRecord) (madeBy string) {
	task := w.taskOf(run)
	facts := rules.Facts{Wake: w.Wake, Settings: w.settings, State: run.TaskState, Now: time.Now()}
	details := &lazyDetails{task: task}
	if err := read(ctx, 0,
		func(ctx context.Context) error { return fetchFacts(ctx, details, claim, &facts) }); err != nil {
		run.Skip, run.Result = &store.Skip{}, w.refuse("its task could not be read", err)
		return ""
	}
	decision := rules.Decide(facts)
	run.HistoryCursor, run.IsSubtask = facts.History.Cursor(), facts.History.WasCreatedByRun()
	run.LentUntil = facts.History.LastDeedBy(run.ID).At
	mayBeRoutines := !facts.History.WasCreatedByCall() && w.Source != "issue.create"
	if decision.Result == nil && (run.IsSubtask || mayBeRoutines) {
		err := read(ctx, 0, func(ctx context.Context) (err error) {
			w.req.Params, err = fetchParams(ctx, details)
			return err
		})
		if err != nil {
			decision.Result = w.refuse("its parameters could not be fetched", err)
		}
	}
	if decision.Result == nil && facts.History.After(decision.State.Inputs.CommentsAfter).HasCommentByOthers() {
		if err := read(ctx, 0,
			func(ctx context.Context) error { return addComments(ctx, task, &decision.State, &w.req) }); err != nil {
			decision.Result = w.refuse("its comments could not be fetched", err)
		}
	}
	w.adopt(decision, run)
	return decision.MadeBy
}

func (w *wake) decideOffline(run *store.RunRecord) {
	decision := rules.DecideOffline(w.Wake, w.settings)
	if decision.Result == nil && w.Source == routineSource {
		decision.Result = w.refuse("its parameters could not be fetched", errors.New("the run has no task or no API token"))
	}
	w.adopt(decision, run)
}

func (w *wake) adopt(decision rules.Decision, run *store.RunRecord) {
	w.Runs.Logger().Info("woken", "run", run.ID, "task", run.TaskID, "rule", decision.Rule)
	run.TaskState, run.Skip, run.Result = decision.State, decision.Skip, decision.Result
	if w.invalid != nil && (run.Skip == nil || w.TaskID == "" || w.req.AuthToken == "") {
		run.Skip, run.Result = nil, new(invalid(w.invalid))
	} else if run.Result != nil {
		run.Result.ErrorMessage = w.masked(run.Result.ErrorMessage)
	}
}

// lazyDetails reads a task at most once, and only if that is needed.
type lazyDetails struct {
	task    client.Task
	details client.Details
}

func (l *lazyDetails) get(ctx context.Context) (_ client.Details, err error) {
	if l.details.Status == "" {
		l.details, err = l.task.Read(ctx)
	}
	return l.details, err
}

// fetchFacts completes facts that have the wake and the stored state. It makes only the calls that can matter.
func fetchFacts(ctx context.Context, lazy *lazyDetails, claim *store.Claim, f *rules.Facts) (err error) {
	task := lazy.task
	if f.History, err = task.History(ctx); err != nil {
		return err
	}
	isAssignment := f.Wake.Kind == agentconfig.WakeTask
	f.IsOurs = f.Wake.IsCheckedOut || isAssignment
	isNewSubtask := rules.IsUnstarted(f.State) && f.History.WasCreatedByRun()
	if !f.IsOurs || isNewSubtask {
		details, err := lazy.get(ctx)
		if err != nil {
			return err
		}
		f.IsOurs = f.IsOurs || details.AssigneeAgentID == task.AgentID
		if isNewSubtask {
			f.CancelledAncestor = cancelledAncestor(claim.Store, details.Ancestors)
		}
	}
	if f.State.LastRun == "" && f.IsOurs && f.History.HasWaited() {
		if err = recoverWait(ctx, task, f); err != nil {
			return err
		}
	}
	if f.State.LastRun == "" && !isAssignment {
		if f.RanBefore, err = ranSinceLastMove(ctx, task, f.History); err != nil {
			return err
		}
	}
	f.TakeRejoinRequest()
	if f.Reply, err = fetchReply(ctx, task, f.Wake.Reply, f.State); err != nil {
		return err
	}
	if f.Subtasks, err = fetchSubtasks(ctx, task, claim.Store, f.State.Subtasks); err != nil {
		return err
	}
	f.Failed, err = explainStuck(ctx, task, claim.Store, f)
	return err
}

func ranSinceLastMove(ctx context.Context, task client.Task, history client.History) (bool, error) {
	move, _ := history.LastMove()
	all, err := task.Runs(ctx)
	return slices.ContainsFunc(all, func(run client.TaskRun) bool {
		return run.Status == "succeeded" && run.AgentID == task.AgentID && run.ContextIssueID == task.ID &&
			run.StartedAt.After(move.At)
	}), err
}

func fetchReply(
	ctx context.Context, task client.Task, ofWake client.Interaction, state store.TaskState,
) (client.Interaction, error) {
	// A retry's context repeats the answer that an earlier run has had.
	if ofWake.ID != "" && ofWake.ID != state.Inputs.Interaction {
		return ofWake, nil
	}
	if state.Asked.ID == "" {
		return client.Interaction{}, nil
	}
	all, err := task.Interactions(ctx)
	if at := slices.IndexFunc(all, func(i client.Interaction) bool { return i.ID == state.Asked.ID }); at >= 0 {
		return all[at], err
	}
	return client.Interaction{ID: state.Asked.ID}, err
}

// fetchParams returns the payload of the routine's trigger, or a sub-task's parameters in that form, or nil.
func fetchParams(ctx context.Context, lazy *lazyDetails) (json.RawMessage, error) {
	task := lazy.task
	details, err := lazy.get(ctx)
	if err != nil {
		return nil, err
	}
	if details.OriginKind != "routine_execution" {
		_, params, err := client.SplitParams(details.Description)
		if params == nil || details.CreatedByAgentID == "" {
			return nil, err
		}
		return slices.Concat([]byte(`{"variables":`), params, []byte("}")), nil
	}
	// Payloads can be large, and the trigger is nearly always among the newest.
	for _, newest := range []int{5, maxTriggers} {
		if payload, found, err := task.TriggerPayload(ctx, details.OriginID, details.OriginRunID, newest); found ||
			err != nil {
			return payload, err
		}
	}
	return nil,
		fmt.Errorf("the trigger of this task is not among the routine's last %d, or their payloads are too large to list",
			maxTriggers)
}

// addComments puts into the request what others have said since the task's last run. A wake has only the comments that
// caused it, and cuts those short.
func addComments(ctx context.Context, task client.Task, state *store.TaskState, req *shared.Request) error {
	const maxBytes = 4 << 20
	all, err := task.Comments(ctx)
	if err != nil {
		return err
	}
	after, size := state.Inputs.CommentsAfter, 0
	var bodies []string
	isCut := len(all) == client.MaxComments && all[len(all)-1].CreatedAt.After(after)
	for _, c := range all {
		isOthers := c.AuthorUserID != "" || c.AuthorAgentID != "" && c.AuthorAgentID != task.AgentID
		if !isOthers || c.Body == client.RejoinComment || !c.CreatedAt.After(after) || c.DeletedAt != nil ||
			c.SourceTrust.Disposition == "quarantined" {
			continue
		}
		if c.CreatedAt.After(state.CommentCursor) {
			state.CommentCursor = c.CreatedAt
		}
		if size += len(c.Body); size > maxBytes && bodies != nil {
			isCut = true
			break
		}
		bodies = append(bodies, c.Body)
	}
	if isCut {
		bodies = append(bodies, "Earlier comments are left out here. The task's page has them.")
	}
	slices.Reverse(bodies)
	req.Context = rules.WithComments(req.Context, bodies)
	return nil
}
