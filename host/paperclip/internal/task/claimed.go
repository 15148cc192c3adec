package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/gather"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/plan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const cancelPollInterval, siblingPollInterval = 5 * time.Second, 250 * time.Millisecond

// claimed gathers, runs and delivers. It releases the claim, perhaps after it has returned.
func (w *wake) claimed(ctx context.Context, claim *record.Claim) Outcome {
	standing, err := claim.Standing()
	decision := gather.Decision{Standing: standing, Skip: &record.Skip{}}
	switch {
	case err != nil:
	case w.TaskID == "":
		decision = gather.Alone(w.Wake, w.settings)
	default:
		decision = gather.Gather(ctx, w.reach(w.newRun(decision)), claim, w.Wake, w.settings, standing)
	}
	run := w.newRun(decision)
	// A skip that changes nothing has no steps.
	if err == nil && ctx.Err() == nil && (run.Skip == nil || run.Skip.Status != "") {
		if err = claim.Save(run); err == nil {
			return w.runAndDeliver(ctx, w.newCourier(claim, run), decision)
		}
	}
	claim.Release()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		run.Skip, run.Result = &record.Skip{}, notStarted(err)
	}
	return w.present(ctx, run)
}

func (w *wake) runAndDeliver(ctx context.Context, c *courier, decision gather.Decision) Outcome {
	c.Mask, c.Warn = w.masked, w.warn
	c.ticket = w.Runs.Follow(c.Run.ID, c.stop)
	if c.Run.Result == nil {
		w.run(ctx, c, decision)
	}

	// Cancelling the run, losing Paperclip and stopping the delivery or the host all end this attempt.
	attempt, end := context.WithCancel(c.life)
	defer end()
	defer context.AfterFunc(ctx, end)()
	defer context.AfterFunc(w.watched, end)()
	err := cmp.Or(ctx.Err(), w.watched.Err())
	if err == nil {
		err = c.Do(attempt)
	}
	isHostStopping := err != nil && w.Alive.Err() != nil
	switch {
	case err == nil, isHostStopping, w.watched.Err() != nil:
	case errors.Is(context.Cause(c.life), runs.ErrStopped):
		c.GiveUp(runs.ErrStopped)
		c.Close(ctx)
	default:
		c.Interrupt(ctx, errors.New("the run was cancelled"))
	}
	if isHostStopping || w.watched.Err() != nil {
		return w.handOff(ctx, c)
	}
	c.settleState()
	outcome := w.present(ctx, c.Run)
	outcome.Repeatable = outcome.Repeatable && !c.wasStopped.Load()
	c.Warn = c.logWarning
	if err == nil && (c.Run.Survives || len(plan.For(c.Run).After) > 0) {
		w.finishing.Go(c.afterRecording)
	} else {
		c.finish(nil)
	}
	return outcome
}

// run gives the run its result, and stores that.
func (w *wake) run(ctx context.Context, c *courier, decision gather.Decision) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	late, marked := *c.Run, make(chan struct{})
	late.Late = true
	unwatch := context.AfterFunc(w.watched, func() {
		if late.Survives {
			c.ticket.Detach()
			_ = c.Claim.Save(&late) // Without it, another wake waits rather than says why.
			go func() { end(c.awaitCancel(ctx)) }()
		}
		close(marked)
	})
	var unspooled []string
	result := *gather.Skipped("Nothing was run: the other sub-tasks of this task's parent could not all be created.")
	if !w.awaitSiblings(ctx, c.Claim, decision.MadeBy) {
		c.Run.Skip = &record.Skip{Status: issue.Cancelled}
	} else if refusal := w.fetch(ctx, c); refusal != nil {
		result = *refusal
	} else {
		result = w.executeInTurn(ctx, decision, func(file shared.Attachment) {
			if w.TaskID == "" {
				w.cannotAttach(file)
			} else if err := c.Claim.Spool(c.Run, file); err != nil {
				unspooled = append(unspooled, fmt.Sprintf("Could not attach %s: %v.", file.Name, err))
			}
		})
	}
	if !unwatch() {
		<-marked
	}
	c.Run.Result = &result
	if w.TaskID == "" {
		w.warnOfUnheard(result)
	}
	for _, sentence := range unspooled {
		c.Fail(sentence, false)
	}
	if err := c.Claim.SyncFiles(c.Run); err != nil {
		c.Fail(fmt.Sprintf("Could not store the attachments: %v.", err), false)
	}
	c.Save()
}

// fetch completes the request with input files and sub-tasks' results. It returns a result if it cannot.
func (w *wake) fetch(ctx context.Context, c *courier) *shared.Result {
	joined := c.Run.Standing.Inputs.Subtasks
	if w.TaskID == "" || w.settings.Inputs == nil && len(joined) == 0 {
		return nil
	}
	w.sink.Send(shared.Event{Progress: "Fetching its inputs"})
	fetcher := gather.Fetcher{Task: c.Task, Claim: c.Claim, Settings: w.settings}
	refusal := fetcher.Fetch(ctx, joined, &w.req)
	if refusal != nil && ctx.Err() != nil {
		return notStarted(ctx.Err())
	} else if refusal != nil {
		refusal.ErrorMessage = w.masked(refusal.ErrorMessage)
	}
	return refusal
}

// awaitSiblings waits until the run that made the task has made all its sub-tasks. It returns false if that never will.
func (w *wake) awaitSiblings(ctx context.Context, claim *record.Claim, madeBy string) bool {
	for isFirst := true; madeBy != "" && ctx.Err() == nil; isFirst = false {
		set, _ := claim.Set(madeBy) // One that cannot be read holds nothing back.
		if set == nil || set.IsAbandoned {
			return set == nil
		}
		if isFirst {
			w.sink.Send(shared.Event{Progress: "Waiting until all the sub-tasks of its parent exist"})
		}
		pause(ctx, siblingPollInterval)
	}
	return true
}

// awaitCancel returns when ctx ends, or Paperclip shows the run as cancelled. It can no longer say so itself.
func (c *courier) awaitCancel(ctx context.Context) error {
	for ; ctx.Err() == nil; pause(ctx, cancelPollInterval) {
		if row, _ := c.Task.Get(ctx, "heartbeat-runs", c.Task.RunID); row.Get("status").Str == "cancelled" {
			break
		}
	}
	return errors.New("it was cancelled in Paperclip")
}

// handOff leaves the result to a delivery through the API, by this host or the next. Paperclip gets none of its cost.
func (w *wake) handOff(ctx context.Context, c *courier) Outcome {
	result := *c.Run.Result
	result.Usage, result.CostUSD, result.CacheAdjustedCostUSD = nil, nil, nil
	if result.ErrorCode == "" {
		result.ErrorCode, result.ErrorMessage = shared.CodeDeliveryFailed, "The run succeeded, but its delivery was interrupted. It goes on after the restart."
	}
	outcome := w.present(ctx, &record.Run{Result: &result, Late: true})
	outcome.Outlived = c.Run.Survives && w.watched.Err() != nil
	c.Warn = c.logWarning
	c.markLate()
	w.finishing.Go(c.deliverLateInBackground)
	return outcome
}
