package task

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	// A delivery has baseTime, and more for each file and sub-task. One that has failed has closingTime to say so.
	baseTime, timePerSubtask, closingTime = 90 * time.Second, 2 * time.Second, 10 * time.Second
	// Paperclip refuses a run that it has lost, until it has put a hold on its task.
	conflictTime, lateConflictTime = time.Second, 3 * time.Minute
)

var errOutOfTime = errors.New("Paperclip did not answer in time") //nolint:staticcheck // It starts with a name.

// stepLog is what a delivery knows of the steps of its plan. Each step is retried as a whole: read, check, write.
type stepLog struct {
	done, tried map[string]bool
	// failures has a sentence for each step that was given up.
	failures    []string
	wroteStatus bool
	// openWrites counts the writes of a status that have no answer yet, also those that were given up.
	openWrites sync.WaitGroup
	// assignees has an agent's id for each sub-task.
	assignees []string
	// fresh is the task's history, while nothing has happened since it was read.
	fresh *client.History
}

// doInTime carries out the steps that need not wait for Paperclip to record the run. It returns an error only if ctx
// ends first.
func (d *delivery) doInTime(ctx context.Context) error {
	limit := baseTime + time.Duration(len(d.run.Result.Subtasks))*timePerSubtask
	for _, file := range d.run.Files {
		limit += client.TimeToUpload(file.Size)
	}

	timed, cancel := context.WithTimeoutCause(ctx, limit, errOutOfTime)
	defer cancel()
	if err := d.doAll(ctx, timed); err != nil || timed.Err() == nil {
		return err
	}
	d.tellOfFailure(ctx)
	return context.Cause(ctx)
}

// tellOfFailure has a short time for telling the task of a delivery that was given up.
func (d *delivery) tellOfFailure(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closingTime)
	defer cancel()
	delete(d.done, "look")
	_ = d.doAll(ctx, ctx) // What is left undone, the next wake puts right.
}

// doAll makes the plan anew after a step that fails for good. It works within timed. When that ends before ctx does, it
// gives the delivery up.
func (d *delivery) doAll(ctx, timed context.Context) error {
	for steps := d.remaining(); len(steps) > 0; {
		step := steps[0]
		err := d.retry(timed, step)
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil && timed.Err() != nil:
			d.giveUp(err)
			return nil //nolint:nilerr // The run now has the failure.
		case err != nil:
			d.failStep(step, err)
		}
		d.done[step.Key] = true
		steps = steps[1:]
		if err != nil || step.Kind == rules.Look || step.Kind == rules.CheckSubtasks {
			steps = d.remaining()
		}
	}
	return nil
}

func (d *delivery) remaining() []rules.Step {
	return slices.DeleteFunc(rules.PlanFor(d.run).Steps, func(step rules.Step) bool { return d.done[step.Key] })
}

// giveUp fails the next step, and leaves out the files that are still to go.
func (d *delivery) giveUp(cause error) {
	for i, step := range d.remaining() {
		if i == 0 || step.Kind == rules.Upload {
			d.failStep(step, cause)
			d.done[step.Key] = step.Kind == rules.Upload || step.Kind == rules.Bill
		}
	}
}

// interrupt is for a run that Paperclip has cancelled. It only finishes what must not be left half done.
func (d *delivery) interrupt() {
	d.isCut, d.run.EndedAt = true, time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), closingTime)
	defer cancel()
	// Paperclip itself may cancel a run for the status that it sets.
	isEarly := slices.ContainsFunc(d.remaining(), func(step rules.Step) bool {
		return step.Kind != rules.SetStatus && step.Kind != rules.MoveMade && step.Kind != rules.WakeParent
	})
	if d.run.Result.ErrorCode == "" && isEarly {
		d.giveUp(errors.New("the run was cancelled"))
	}
	d.yieldAgain(ctx)
	for _, step := range d.remaining() {
		if step.Kind == rules.MoveMade {
			_ = d.retry(ctx, step) // The run's token may be good no more.
		}
	}
}

// yieldAgain puts back a person's change that a write of this run has replaced.
func (d *delivery) yieldAgain(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, baseTime)
	defer cancel()
	if d.wroteStatus {
		_ = client.Retry(ctx, 0, func() error { // The run's token may be good no more.
			d.fresh = nil
			_, err := d.yieldToOthers(ctx)
			return err
		})
	}
}

// doAfterRecord carries out the steps that had to wait for Paperclip to record the run.
func (d *delivery) doAfterRecord(ctx context.Context) error {
	timed, cancel := context.WithTimeoutCause(ctx, baseTime, errOutOfTime)
	defer cancel()
	d.fresh = nil
	for _, step := range rules.PlanFor(d.run).After {
		// On a conflict, the next wake has the task, and takes it on from here.
		if err := d.retry(timed, step); err != nil && ctx.Err() == nil && client.StatusOf(err) != http.StatusConflict {
			d.failStep(step, err)
			d.tellOfFailure(ctx)
		}
	}
	return context.Cause(ctx)
}

func (d *delivery) retry(ctx context.Context, step rules.Step) error {
	conflictTimeout := conflictTime
	if d.run.Late {
		conflictTimeout = lateConflictTime
	}
	return client.Retry(ctx, conflictTimeout, func() error {
		// Only a step that has been tried can have happened.
		mayHaveHappened := d.tried[step.Key] || d.run.Late
		d.tried[step.Key] = true
		err := d.attempt(ctx, step, mayHaveHappened)
		if client.StatusOf(err) == http.StatusConflict && d.run.Late {
			err = d.attemptAsNewerRun(ctx, step, err)
		}
		if step.Kind != rules.Look && step.Kind != rules.KeepOutcome || err != nil {
			d.fresh = nil
		}
		return err
	})
}

// attemptAsNewerRun repeats a step that Paperclip has refused because a newer run has the task. That run waits for this
// delivery, and has left its token for the purpose. Without one, it returns the conflict.
func (d *delivery) attemptAsNewerRun(ctx context.Context, step rules.Step, conflict error) error {
	lent, _ := d.claim.LentToken() // The step is tried again.
	if lent == nil {
		return conflict
	}
	defer func(own client.Client) { d.task.Client = own }(d.task.Client)
	d.task.RunID, d.task.Key, d.fresh = lent.RunID, lent.Token, nil
	return d.attempt(ctx, step, true)
}

func (d *delivery) attempt(ctx context.Context, step rules.Step, mayHaveHappened bool) error {
	switch step.Kind {
	case rules.Upload:
		return d.upload(ctx, step.Index, mayHaveHappened)
	case rules.Bill:
		return d.bill(ctx)
	case rules.Look:
		return d.look(ctx)
	case rules.Comment:
		return d.comment(ctx, d.task.ID, step.Text, mayHaveHappened)
	case rules.TellParent:
		return d.comment(ctx, d.run.View.Ancestors[0], step.Text, mayHaveHappened)
	case rules.KeepOutcome:
		return d.claim.KeepResult(d.run, rules.PlanFor(d.run).TaskState.LastRun)
	case rules.WakeParent:
		return d.wakeParent(ctx, mayHaveHappened)
	case rules.WakeForJoin:
		return d.wakeForJoin(ctx)
	case rules.Ask:
		return d.ask(ctx, step)
	case rules.CheckSubtasks:
		return d.checkSubtasks(ctx)
	case rules.HoldSubtasks:
		return d.claim.BeginSet(d.run.ID)
	case rules.CreateSubtask:
		return d.createSubtask(ctx, step)
	case rules.MoveMade:
		return d.moveMade(ctx, step, mayHaveHappened)
	case rules.RestoreMove:
		return d.restoreMove(ctx)
	default:
		return d.setStatus(ctx, step, mayHaveHappened)
	}
}

func (d *delivery) failStep(step rules.Step, err error) {
	sentence := fmt.Sprintf("Could not %s: %v.", step.Purpose, err)
	if step.Kind == rules.Upload {
		if path, err := d.claim.Keep(d.run, step.Index); err == nil {
			sentence += fmt.Sprintf(" It is kept for a week as %s.", path)
		}
	}
	// Paperclip may have closed the task and failed to say so. Its work would then be done again without the new state.
	isClosing := step.Kind == rules.SetStatus && step.Status == client.Done && d.wroteStatus
	d.run.MayHaveClosed = d.run.MayHaveClosed || isClosing && client.StatusOf(err)/100 != 4
	d.fail(sentence, step.IsOptional)
	d.save()
}

// fail makes a success a failure. A run that has failed already keeps its own cause.
func (d *delivery) fail(sentence string, isOptional bool) {
	sentence = d.mask(sentence)
	d.warn(sentence)
	d.failures = append(d.failures, sentence)
	if result := d.run.Result; result.ErrorCode == "" && !isOptional {
		result.ErrorCode, result.ErrorMessage, result.ErrorFamily = shared.CodeDeliveryFailed, sentence, ""
	} else {
		result.LeftOut = append(result.LeftOut, sentence)
	}
}

// save stores the run. A full disk does not keep a result from Paperclip.
func (d *delivery) save() {
	if err := d.claim.Save(d.run); err != nil {
		d.warn(fmt.Sprintf("If this host dies now, no other can finish the delivery: %v.", err))
	}
}

// made notes the id of what a step has created. Its idempotency key gives another host the same.
func (d *delivery) made(key, id string) {
	if d.run.Made == nil {
		d.run.Made = map[string]string{}
	}
	d.run.Made[key] = id
}
