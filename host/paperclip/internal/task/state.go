package task

import (
	"context"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (t *Runner) stateOf(agent shared.Agent) adapterdir.AgentState {
	return adapterdir.AgentState{Dir: t.Runs.Dir(), ID: agent.ID}
}

// takeState waits for the agent's turn, and puts its state into the request. It returns a result if the command must
// not start. Call endTurn in any case.
func (w *wake) takeState(ctx context.Context) (endTurn func(), refusal *shared.Result) {
	endTurn = func() {}
	if !w.settings.HasState {
		return endTurn, nil
	}
	state := w.stateOf(w.req.Agent)
	var release func()
	_, err := w.Runs.PrivateDir()
	if err == nil {
		w.await(ctx, "Waiting for the agent's other run, which has its state", func() bool {
			release, err = w.tryTurn(ctx, state)
			return release != nil || err != nil
		})
	}
	if release != nil {
		endTurn = release
		w.req.State, err = state.Read()
	} else if err == nil {
		return endTurn, notStarted(ctx.Err())
	}
	if err != nil {
		message := fmt.Sprintf("The command was not started, because the agent's state cannot be used: %v.", err)
		return endTurn, new(shared.Refusal(shared.CodeSpawnFailed, message))
	}
	return endTurn, nil
}

// tryTurn returns nil while another run has the turn, or has staged a state and is not delivered yet.
func (w *wake) tryTurn(ctx context.Context, state adapterdir.AgentState) (release func(), err error) {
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
	if next == nil {
		return err == nil, err
	}
	records := w.storeIn(state.Dir)
	for _, key := range []string{store.Key(state.ID, next.Task), store.Key(state.ID, "run-"+next.Run)} {
		if run, err := records.Run(key); err != nil {
			return false, err
		} else if run == nil || run.ID != next.Run {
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

// stageState takes the new state out of a result. Staged, it holds the agent's other runs back until it is settled.
func (w *wake) stageState(result *shared.Result) {
	data := result.State
	result.State = nil
	if !w.settings.HasState || result.ErrorCode != "" || data == nil {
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
	keeps := d.run.Result.ErrorCode == "" && rules.PlanFor(d.run).SavesState
	if err := d.runner.stateOf(d.run.Agent).Settle(d.run.ID, keeps); err != nil {
		d.fail(fmt.Sprintf("Could not save the state: %v.", err), false)
	}
}
