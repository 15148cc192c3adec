package task

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (t *Runner) stateOf(agent shared.Agent) adapterdir.AgentState {
	return adapterdir.AgentState{Dir: t.Runs.Dir(), ID: agent.ID}
}

// takeState waits until no other run has the agent's state, and puts it into the request. If the command must not
// start, it gives the run a result. Call unlock in any case.
func (w *wake) takeState(ctx context.Context, run *store.RunRecord) (unlock func()) {
	if !w.settings.HasState {
		return func() {}
	}
	state := w.stateOf(w.req.Agent)
	var holder string
	_, err := w.Runs.PrivateDir()
	if err == nil {
		w.await(ctx, "Waiting for the agent's other run, which has its state", func() bool {
			unlock, err = w.tryLock(ctx, state)
			return unlock != nil || err != nil
		})
	}
	if unlock != nil {
		holder, err = w.takeTurn(ctx, run)
	}
	switch {
	case err == nil && unlock == nil:
		run.Result = notStarted(ctx.Err())
	case err == nil && holder != "":
		run.Result = rules.Skipped(fmt.Sprintf("Nothing was run: %s has this agent's state until it ends or fails.", holder))
		run.Skip = &store.Skip{}
		if run.TaskID != "" {
			run.Result.Summary += " This task waits for its turn, and then runs."
			run.Skip.Status, run.TaskState.LastRun = client.Blocked, store.Queued
		}
	case err == nil:
		if w.req.State, w.keepsNewerState, err = stateFor(state, run.TaskID, &run.TaskState); w.keepsNewerState {
			run.Notes = append(run.Notes,
				"Another task has saved the agent's state since this one first joined, and that state is kept.")
		}
	}
	if err != nil {
		run.Result = w.refuse("the agent's state cannot be used", err)
	}
	if unlock == nil {
		return func() {}
	}
	return unlock
}

// stateFor returns the state that a run gets. A join that is repeated gets the state that it got the first time, since
// that is the one its sub-tasks belong to. If another task has moved on from there, isOutdated is true.
func stateFor(
	state adapterdir.AgentState,
	taskID string,
	task *store.TaskState,
) (data []byte, isOutdated bool, err error) {
	now, err := state.Stored()
	switch isSetByHand := now.Task == "" && now.Run == ""; {
	case err != nil || len(task.Inputs.Subtasks) == 0:
		return now.Data, false, err
	case task.JoinState == nil || isSetByHand:
		task.JoinState = &now.Data
		return now.Data, false, nil
	default:
		return *task.JoinState, now.Task != taskID && !bytes.Equal(now.Data, *task.JoinState), nil
	}
}

// takeTurn returns the name of the task that keeps the agent's turn, or nothing if this run may have the state. A task
// runs within the turn of its own ancestor.
func (w *wake) takeTurn(ctx context.Context, run *store.RunRecord) (holder string, err error) {
	records, task := w.storeIn(w.Runs.Dir()), w.taskOf(run)
	turn, err := records.Turn(run.Agent.ID)
	if err != nil || run.Token == "" || turn.TaskID == run.TaskID {
		return "", err
	}
	var isWithin bool
	err = read(ctx, 0, func(ctx context.Context) (err error) {
		if holder, err = keepsTurn(ctx, records, task.Other(turn.TaskID)); holder == "" || run.TaskID == "" {
			return err
		}
		own, err := task.Read(ctx)
		isWithin = slices.ContainsFunc(own.Ancestors, func(above client.Summary) bool { return above.ID == turn.TaskID })
		return err
	})
	switch {
	case err != nil || isWithin:
		return "", err
	case holder != "":
		return holder, nil
	default:
		return "", records.GiveTurn(run.Agent.ID, run.TaskID)
	}
}

// keepsTurn returns the task's name if it has not finished with the agent's state, and otherwise nothing.
func keepsTurn(ctx context.Context, records store.Store, task client.Task) (name string, err error) {
	state, _ := records.TaskStateOf(task.AgentID, task.ID) // A task whose record is lost keeps none.
	if task.ID == "" || state == nil || state.LastRun != store.Waiting && state.LastRun != store.Retry {
		return "", nil
	}
	details, err := task.Read(ctx)
	if client.StatusOf(err) == http.StatusNotFound {
		return "", nil
	} else if err != nil || !isActive(details.Summary, task.AgentID) {
		return "", err
	}
	return cmp.Or(details.Identifier, "another task"), nil
}

// isActive reports whether the agent is still to work on the task.
func isActive(task client.Summary, agentID string) bool {
	return task.AssigneeAgentID == agentID && task.Status != client.Backlog && !client.HasEnded(task.Status)
}

// tryLock returns nil while another run has the state, or has had it and is not delivered yet.
func (w *wake) tryLock(ctx context.Context, state adapterdir.AgentState) (release func(), err error) {
	if release, err = state.TryTurn(); release == nil {
		return nil, err
	}
	if isSettled, err := w.settleEarlier(ctx, state); !isSettled {
		release()
		return nil, err
	}
	return release, nil
}

// settleEarlier finishes the delivery of the run that had the turn before, if its host has died.
func (w *wake) settleEarlier(ctx context.Context, state adapterdir.AgentState) (isSettled bool, err error) {
	next, err := state.Pending()
	records := w.storeIn(state.Dir)
	if next == nil {
		return err == nil && w.settleHolder(ctx, records), err
	}
	for _, key := range []string{store.Key(state.ID, next.Task), store.Key(state.ID, "run-"+next.Run)} {
		if run, err := records.Run(key); err != nil {
			return false, err
		} else if run == nil || run.CommandRun() != next.Run {
			continue
		}
		claim, err := records.TryClaim(key)
		if claim != nil {
			w.resume(ctx, claim)
		}
		return false, err
	}
	err = state.Settle(next.Run, false) // Nobody has heard of that run's success.
	return err == nil, err
}

// settleHolder returns false until it is known whether the run that had the state last leaves its task waiting.
func (w *wake) settleHolder(ctx context.Context, records store.Store) (isSettled bool) {
	turn, _ := records.Turn(w.req.Agent.ID) // takeTurn says what is wrong.
	key := store.Key(w.req.Agent.ID, turn.TaskID)
	run, _ := records.Run(key)
	if turn.TaskID == "" || turn.TaskID == w.TaskID || run == nil || run.Phase == store.Preparing || run.Skip != nil {
		return true
	}
	if claim, _ := records.TryClaim(key); claim != nil {
		w.resume(ctx, claim)
	}
	return false
}

// stageState takes the new state out of a result. Staged, it holds the agent's other runs back until it is settled.
func (w *wake) stageState(result *shared.Result) {
	data := result.State
	result.State = nil
	if !w.settings.HasState || result.ErrorCode != "" || data == nil || w.keepsNewerState {
		return
	}
	state := w.stateOf(w.req.Agent)
	err := state.Stage(adapterdir.StoredState{Data: data, Run: w.req.RunID, Task: w.TaskID})
	if err == nil && w.isUndelivered() {
		err = state.Settle(w.req.RunID, true)
	}
	if err != nil {
		result.ErrorCode = shared.CodeDeliveryFailed
		result.ErrorMessage = fmt.Sprintf("The state could not be saved, so the old one is kept: %v.", err)
	}
}

// settleState comes when the delivery's outcome is known.
func (d *delivery) settleState() {
	if !d.run.HasState {
		return
	}
	keeps := d.run.Result.ErrorCode == "" && rules.PlanFor(d.run).SavesState || d.run.MayHaveClosed
	if err := d.runner.stateOf(d.run.Agent).Settle(d.run.CommandRun(), keeps); err != nil {
		d.fail(fmt.Sprintf("Could not save the state: %v.", err), false)
	}
}
