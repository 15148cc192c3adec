// Package deliver carries a plan out. It retries each step as a whole: read, check, write.
package deliver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/plan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	// A delivery has baseTime, and more for each file and sub-task. One that has failed has closingTime to say so.
	baseTime, timePerSubtask, closingTime = 90 * time.Second, 2 * time.Second, 10 * time.Second
	// Paperclip refuses a run that it has lost, until it has put a hold on its task.
	conflictTime, lateConflictTime = time.Second, 3 * time.Minute
)

var errOutOfTime = errors.New("Paperclip did not answer in time") //nolint:staticcheck // It starts with a name.

// Delivery takes one run's result to Paperclip.
type Delivery struct {
	Run   *record.Run
	Claim *record.Claim
	Task  issue.Task
	// Mask hides secrets in a sentence about a failure, and Warn takes it.
	Mask func(string) string
	Warn func(string)
	// IsResumed is true when another host may have done any of the steps.
	IsResumed bool

	// Failures has a sentence for each step that was given up.
	Failures []string

	done, tried map[string]bool
	wroteStatus bool
	// assignees has an agent's id for each sub-task.
	assignees []string
	// fresh is the task's history, while nothing has happened since it was read.
	fresh *issue.History
}

// Do carries out the steps that need not wait for Paperclip to record the run. A step that fails for good fails the
// run, and the plan is made anew. It returns an error only if ctx ends first; calling it again goes on from there.
func (d *Delivery) Do(ctx context.Context) error {
	limit := baseTime + time.Duration(len(d.Run.Result.Subtasks))*timePerSubtask
	for _, file := range d.Run.Files {
		limit += api.TimeToUpload(file.Size)
	}
	if d.Run.Late { // The server may be away for long.
		return d.doAll(ctx, ctx)
	}
	timed, cancel := context.WithTimeoutCause(ctx, limit, errOutOfTime)
	defer cancel()
	if err := d.doAll(ctx, timed); err != nil || timed.Err() == nil {
		return err
	}
	d.Close(ctx)
	return context.Cause(ctx)
}

// Close has a short time for telling the task of a delivery that was given up.
func (d *Delivery) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closingTime)
	defer cancel()
	delete(d.done, "look")
	_ = d.doAll(ctx, ctx) // What is left undone, the next wake puts right.
}

// doAll works within timed. When that ends before ctx does, it gives the delivery up.
func (d *Delivery) doAll(ctx, timed context.Context) error {
	for steps := d.remaining(); len(steps) > 0; {
		step := steps[0]
		err := d.retry(timed, step)
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil && timed.Err() != nil:
			d.GiveUp(err)
			return nil //nolint:nilerr // The run now has the failure.
		case err != nil:
			d.fail(step, err)
		}
		d.done[step.Key] = true
		steps = steps[1:]
		if err != nil || step.Kind == plan.Look || step.Kind == plan.CheckSubtasks {
			steps = d.remaining()
		}
	}
	return nil
}

func (d *Delivery) remaining() []plan.Step {
	if d.done == nil {
		d.done, d.tried = map[string]bool{}, map[string]bool{}
	}
	return slices.DeleteFunc(plan.For(d.Run).Steps, func(step plan.Step) bool { return d.done[step.Key] })
}

// GiveUp fails the next step, and leaves out the files that are still to go.
func (d *Delivery) GiveUp(cause error) {
	for i, step := range d.remaining() {
		if i == 0 || step.Kind == plan.Upload {
			d.fail(step, cause)
			d.done[step.Key] = step.Kind == plan.Upload || step.Kind == plan.Bill
		}
	}
}

// Interrupt is for a run that Paperclip has cancelled. It only finishes what must not be left half done.
func (d *Delivery) Interrupt(ctx context.Context, cause error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closingTime)
	defer cancel()
	// Paperclip itself may cancel a run for the status that it sets.
	isEarly := slices.ContainsFunc(d.remaining(), func(step plan.Step) bool {
		return step.Kind != plan.SetStatus && step.Kind != plan.MoveMade && step.Kind != plan.WakeParent
	})
	if d.Run.Result.ErrorCode == "" && isEarly {
		d.GiveUp(cause)
	}
	d.fresh = nil
	if d.wroteStatus {
		_ = api.Retry(ctx, 0, func() error {
			_, err := d.yieldToOthers(ctx)
			return err
		})
	}
	for _, step := range d.remaining() {
		if step.Kind == plan.MoveMade {
			_ = d.retry(ctx, step) // The run's token may be good no more.
		}
	}
}

// DoAfter carries out the steps that had to wait for Paperclip to record the run.
func (d *Delivery) DoAfter(ctx context.Context) error {
	timed, cancel := context.WithTimeoutCause(ctx, baseTime, errOutOfTime)
	defer cancel()
	d.fresh = nil
	for _, step := range plan.For(d.Run).After {
		// On a conflict, the next wake has the task, and takes it on from here.
		if err := d.retry(timed, step); err != nil && ctx.Err() == nil && api.StatusOf(err) != http.StatusConflict {
			d.fail(step, err)
			d.Close(ctx)
		}
	}
	return context.Cause(ctx)
}

func (d *Delivery) retry(ctx context.Context, step plan.Step) error {
	patience := conflictTime
	if d.Run.Late {
		patience = lateConflictTime
	}
	return api.Retry(ctx, patience, func() error {
		// Only a step that has been tried can have happened.
		mayHaveHappened := d.tried[step.Key] || d.IsResumed || d.Run.Late
		d.tried[step.Key] = true
		err := d.attempt(ctx, step, mayHaveHappened)
		if step.Kind != plan.Look && step.Kind != plan.KeepOutcome || err != nil {
			d.fresh = nil
		}
		return err
	})
}

func (d *Delivery) attempt(ctx context.Context, step plan.Step, mayHaveHappened bool) error {
	switch step.Kind {
	case plan.Upload:
		return d.upload(ctx, step.Index, mayHaveHappened)
	case plan.Bill:
		return d.bill(ctx)
	case plan.Look:
		return d.look(ctx)
	case plan.Comment:
		return d.comment(ctx, d.Task.ID, step.Text, mayHaveHappened)
	case plan.TellParent:
		return d.comment(ctx, d.Run.View.Ancestors[0], step.Text, mayHaveHappened)
	case plan.KeepOutcome:
		return d.Claim.KeepOutcome(d.Run, plan.For(d.Run).Standing.State)
	case plan.WakeParent:
		return d.wakeParent(ctx, mayHaveHappened)
	case plan.WakeForJoin:
		return d.wakeForJoin(ctx)
	case plan.Ask:
		return d.ask(ctx, step)
	case plan.CheckSubtasks:
		return d.checkSubtasks(ctx)
	case plan.HoldSubtasks:
		return d.Claim.BeginSet(d.Run.ID)
	case plan.CreateSubtask:
		return d.createSubtask(ctx, step)
	case plan.MoveMade:
		return d.moveMade(ctx, step, mayHaveHappened)
	case plan.RestoreMove:
		return d.restoreMove(ctx)
	default:
		return d.setStatus(ctx, step, mayHaveHappened)
	}
}

func (d *Delivery) fail(step plan.Step, err error) {
	sentence := fmt.Sprintf("Could not %s: %v.", step.Purpose, err)
	if step.Kind == plan.Upload {
		if path, err := d.Claim.Keep(d.Run, step.Index); err == nil {
			sentence += fmt.Sprintf(" It is kept for a week as %s.", path)
		}
	}
	d.Fail(sentence, step.IsOptional)
	d.Save()
}

// Fail makes a success a failure. A run that has failed already keeps its own cause.
func (d *Delivery) Fail(sentence string, isOptional bool) {
	sentence = d.Mask(sentence)
	d.Warn(sentence)
	d.Failures = append(d.Failures, sentence)
	if result := d.Run.Result; result.ErrorCode == "" && !isOptional {
		result.ErrorCode, result.ErrorMessage, result.ErrorFamily = shared.CodeDeliveryFailed, sentence, ""
	} else {
		result.LeftOut = append(result.LeftOut, sentence)
	}
}

// Save stores the run. A full disk does not keep a result from Paperclip.
func (d *Delivery) Save() {
	if err := d.Claim.Save(d.Run); err != nil {
		d.Warn(fmt.Sprintf("If this host dies now, no other can finish the delivery: %v.", err))
	}
}

// made notes the id of what a step has created. Its idempotency key gives another host the same.
func (d *Delivery) made(key, id string) {
	if d.Run.Made == nil {
		d.Run.Made = map[string]string{}
	}
	d.Run.Made[key] = id
}
