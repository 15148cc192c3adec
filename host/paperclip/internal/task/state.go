package task

import (
	"context"
	"errors"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/state"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/gather"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/plan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (t *Runner) stateOf(agent shared.Agent) state.Agent {
	return state.Agent{Dir: t.Runs.Dir(), ID: agent.ID}
}

// executeInTurn is execute for an agent that keeps a state. It stages the new one, which holds the agent's other runs back
// until it is settled.
func (w *wake) executeInTurn(ctx context.Context, decision gather.Decision, attach func(shared.Attachment)) shared.Result {
	if !w.settings.HasState {
		return w.execute(ctx, decision, attach)
	}
	kept := w.stateOf(w.req.Agent)
	release, err := w.awaitTurn(ctx, kept)
	if err == nil {
		defer release()
		w.req.State, err = kept.Read()
	}
	if errors.Is(err, context.Canceled) {
		return *notStarted(err)
	} else if err != nil {
		return shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The command was not started, because the agent's state cannot be used: %v.", err))
	}
	result := w.execute(ctx, decision, attach)
	if result.ErrorCode == "" && result.State != nil {
		if err = kept.Stage(state.Next{Data: result.State, Run: w.req.RunID, Task: w.TaskID}); err == nil && w.isAlone() {
			err = kept.Settle(w.req.RunID, true)
		}
		if err != nil {
			result.ErrorCode, result.ErrorMessage = shared.CodeDeliveryFailed, fmt.Sprintf("The state could not be saved, so the old one is kept: %v.", err)
		}
	}
	result.State = nil
	return result
}

func (w *wake) awaitTurn(ctx context.Context, kept state.Agent) (release func(), err error) {
	if _, err := w.Runs.PrivateDir(); err != nil {
		return nil, err
	}
	for isFirst := true; ctx.Err() == nil; isFirst = false {
		if release, err = kept.TryTurn(); err != nil {
			return nil, err
		}
		if release != nil {
			isSettled, err := w.settleEarlier(ctx, kept)
			if isSettled {
				return release, nil
			}
			release()
			if err != nil {
				return nil, err
			}
		}
		if isFirst {
			w.sink.Send(shared.Event{Progress: "Waiting for the agent's other run, which has its state"})
		}
		pause(ctx, siblingPollInterval)
	}
	return nil, ctx.Err()
}

// settleEarlier finishes the delivery of the run that had the turn before, if its host has died.
func (w *wake) settleEarlier(ctx context.Context, kept state.Agent) (isSettled bool, err error) {
	next, err := kept.Pending()
	if next == nil {
		return err == nil, err
	}
	store := record.Store(kept.Dir)
	for _, key := range []string{record.Key(kept.ID, next.Task), record.Key(kept.ID, "run-"+next.Run)} {
		if run, err := store.Run(key); err != nil {
			return false, err
		} else if run == nil || run.ID != next.Run {
			continue
		}
		claim, err := store.TryClaim(key)
		if claim != nil {
			w.resumeIfLeft(ctx, claim)
		}
		return false, err
	}
	err = kept.Settle(next.Run, false) // Nobody has heard of that run's success.
	return err == nil, err
}

func (w *wake) resumeIfLeft(ctx context.Context, claim *record.Claim) {
	if run, _ := claim.Run(); run != nil {
		w.resume(ctx, claim, run)
	} else {
		claim.Release()
	}
}

// settleState comes when the delivery's outcome is known.
func (c *courier) settleState() {
	if !c.Run.HasState {
		return
	}
	if err := c.runner.stateOf(c.Run.Agent).Settle(c.Run.ID, c.Run.Result.ErrorCode == "" && plan.For(c.Run).SavesState); err != nil {
		c.Fail(fmt.Sprintf("Could not save the state: %v.", err), false)
	}
}
