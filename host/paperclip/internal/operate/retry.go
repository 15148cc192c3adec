package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
)

const (
	// mostHolds bounds those that are lifted from one task. Each move of a held task adds one.
	mostHolds = 20
	// After wakeAfter without a new run, the agent is woken. After queueTimeout, the retry has failed.
	wakeAfter, queueTimeout = 5 * time.Second, time.Minute
	pollInterval            = 200 * time.Millisecond
)

// attempt is one task to run again.
type attempt struct {
	client.Details
	agent client.Agent
	// rejoins is true for a parent, which is to join the sub-tasks that it has.
	rejoins bool
	// knownRuns are those that it has had.
	knownRuns map[string]bool
}

// Retry runs tasks again. It changes nothing unless all of them can be run, or with isDryRun.
func (s Server) Retry(ctx context.Context, names []string, isDryRun bool) error {
	var attempts []attempt
	for _, name := range names {
		task, err := s.find(ctx, name)
		if err == nil {
			attempts, err = s.plan(ctx, attempts, task)
		}
		if err != nil {
			return err
		}
	}
	for _, a := range attempts {
		verb, more := "Run", ""
		if a.rejoins {
			verb = "Join"
		}
		if a.IsHeld() {
			more = ", and lift its hold"
		}
		s.say("%s %s (%.80s) as %s%s.", verb, a.Identifier, a.Title, a.agent.Name, more)
	}
	if isDryRun {
		s.say("Nothing was changed.")
		return nil
	}
	// Sub-tasks come before their parent, which would otherwise join them as they were.
	for _, a := range attempts {
		if err := s.release(ctx, a); err != nil {
			return fmt.Errorf("%s could not be run again: %w", a.Identifier, err)
		}
	}
	began := time.Now()
	for _, a := range attempts {
		if err := s.awaitRun(ctx, a, began); err != nil {
			return fmt.Errorf("%s got no new run: %w", a.Identifier, err)
		}
		s.say("Queued %s.", a.Identifier)
	}
	return nil
}

// plan adds the attempts for a task, those of its sub-tasks first.
func (s Server) plan(ctx context.Context, attempts []attempt, task client.Details) ([]attempt, error) {
	if slices.ContainsFunc(attempts, func(a attempt) bool { return a.ID == task.ID }) {
		return attempts, nil
	}
	task, err := s.awaitWakesEnd(ctx, task)
	if err != nil {
		return nil, err
	}
	state := s.stateOf(task.Summary)
	subtasks, err := s.subtasksOf(ctx, task.Summary, state)
	if err != nil {
		return nil, err
	}
	needs, err := s.needsOf(ctx, subtasks)
	if err != nil {
		return nil, err
	}
	before, isWaiting := len(attempts), len(state.Subtasks) > 0
	for i, subtask := range subtasks {
		stopsJoin := subtask.Status == client.Cancelled && subtask.AssigneeAgentID != "" && isWaiting && !state.Continues
		if !stopsJoin && (client.HasEnded(subtask.Status) || needs[i].state == "" || needs[i].state == asking) {
			continue
		}
		details, err := s.task(subtask).Read(ctx)
		if err == nil {
			attempts, err = s.plan(ctx, attempts, details)
		}
		if err != nil {
			return nil, err
		}
	}
	// A parent that still waits joins by itself.
	if isWaiting && !task.IsHeld() && (task.Status == client.Blocked || task.Status == client.InReview) {
		if len(attempts) == before && !slices.ContainsFunc(attempts, func(a attempt) bool { return a.ParentID == task.ID }) {
			return nil, fmt.Errorf("%s waits for its sub-tasks, and none of them can be run again; its last comment says more",
				task.Identifier)
		}
		return attempts, nil
	}
	own, err := s.prepare(ctx, task)
	own.rejoins = len(subtasks) > 0
	return append(attempts, own), err
}

// awaitWakesEnd is for a waiting parent that is in progress. Most such wakes only comment, and end in a moment.
func (s Server) awaitWakesEnd(ctx context.Context, task client.Details) (_ client.Details, err error) {
	const timeout = 20 * time.Second
	for began := time.Now(); err == nil && time.Since(began) < timeout; time.Sleep(pollInterval) {
		if task.Status != client.InProgress || len(s.stateOf(task.Summary).Subtasks) == 0 {
			break
		}
		task, err = s.task(task.Summary).Read(ctx)
	}
	return task, err
}

// subtasksOf returns the set that a task waits for or has joined. Without a record, that is the last set of a run's.
func (s Server) subtasksOf(ctx context.Context, task client.Summary, state store.TaskState) ([]client.Summary, error) {
	all, err := s.task(task).Subtasks(ctx)
	slices.SortFunc(all, func(a, b client.Summary) int { return a.IssueNumber - b.IssueNumber })
	set, lastRun := state.Subtasks, ""
	if len(set) == 0 {
		set = state.Inputs.Subtasks
	}
	for _, subtask := range all {
		lastRun = cmp.Or(subtask.OriginRunID, lastRun)
	}
	return slices.DeleteFunc(all, func(subtask client.Summary) bool {
		if state.LastRun == "" {
			return lastRun == "" || subtask.OriginRunID != lastRun
		}
		return !slices.Contains(set, subtask.ID)
	}), err
}

// prepare refuses a task that could not run now, or would run twice.
func (s Server) prepare(ctx context.Context, task client.Details) (a attempt, err error) {
	if task.AssigneeAgentID == "" {
		return a, fmt.Errorf("%s has no agent; assign it to one", task.Identifier)
	}
	a = attempt{Details: task, knownRuns: map[string]bool{}}
	if a.agent, err = s.API.Agent(ctx, task.AssigneeAgentID); err != nil {
		return a, err
	}
	if slices.Contains([]string{"paused", "terminated", "pending_approval"}, a.agent.Status) {
		return a, fmt.Errorf("%s cannot run, because its agent %q is %s; resume that in Paperclip first", task.Identifier,
			a.agent.Name, a.agent.Status)
	}
	runs, err := s.task(task.Summary).Runs(ctx)
	// A run that has outlived a restart is alive, although Paperclip has given it up.
	survivor, _ := s.records().Run(store.Key(task.AssigneeAgentID, task.ID))
	isAlive := survivor != nil && survivor.Late && survivor.Phase != store.Delivered
	for _, run := range runs {
		a.knownRuns[run.RunID] = true
		isAlive = isAlive || run.IsLive() && run.ContextIssueID == task.ID
	}
	if isAlive {
		return a, fmt.Errorf("a run of %s is alive; wait for it, or end it with: adapter-host stop %[1]s", task.Identifier)
	}
	return a, err
}

func (s Server) release(ctx context.Context, a attempt) error {
	task := s.task(a.Summary)
	update := client.Update{Status: client.Todo}
	if a.rejoins {
		update.Comment = client.RejoinComment
	}
	if a.rejoins || !a.IsHeld() {
		if _, err := task.Update(ctx, update); err != nil {
			return err
		}
	}
	return liftHolds(ctx, task)
}

func liftHolds(ctx context.Context, task client.Task) error {
	for range mostHolds {
		now, err := task.Read(ctx)
		if err != nil || !now.IsHeld() {
			return err
		}
		// Paperclip answers 409 until it has let go of the last run, or when it has just added a hold.
		if err := client.Retry(ctx, wakeAfter, func() error {
			err := task.LiftHold(ctx, now)
			if err == nil {
				return nil
			}
			if again, readErr := task.Read(ctx); readErr == nil {
				now = again
			}
			if !now.IsHeld() {
				return nil
			}
			return err
		}); err != nil {
			return err
		}
	}
	return errors.New("it is held again and again")
}

// awaitRun also lifts a hold that comes late. It wakes the agent where no change of status has, as for a task that was
// in Todo already.
func (s Server) awaitRun(ctx context.Context, a attempt, began time.Time) error {
	task, lastChange, isWoken := s.task(a.Summary), began, false
	isNew := func(run client.TaskRun) bool {
		return !a.knownRuns[run.RunID] && run.ContextIssueID == a.ID && (run.IsLive() || !run.StartedAt.IsZero())
	}
	reason := rules.ReasonRetryByHand
	if a.rejoins {
		reason = rules.ReasonWatch
	}
	for ; time.Since(began) < queueTimeout; time.Sleep(pollInterval) {
		// The task is read first, so that its hold cannot be the new run's.
		now, err := task.Read(ctx)
		runs, runsErr := task.Runs(ctx)
		if err = cmp.Or(err, runsErr); err != nil || slices.ContainsFunc(runs, isNew) {
			return err
		}
		if now.IsHeld() {
			err, lastChange = liftHolds(ctx, task), time.Now()
		} else if time.Since(lastChange) > wakeAfter && !isWoken {
			err, isWoken = task.Wake(ctx, a.AssigneeAgentID, a.ID, reason, fmt.Sprint("retry:", a.ID, ":", began.Unix())), true
		}
		if err != nil {
			return err
		}
	}
	return errors.New("none was queued; see its agent's budget, and the tasks that block it")
}
