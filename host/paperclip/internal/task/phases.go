package task

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// event is what ends the work of a phase.
type event int

const (
	// interrupted stands for whichever of the next four has ended the work. They are in the order of their priority.
	interrupted event = iota
	hostStopping
	// paperclipGone is Paperclip's death, or its letting go of the run.
	paperclipGone
	// operatorStop is adapter-host stop during a delivery. Before that, it cancels the command in the usual way.
	operatorStop
	cancelled

	stepDone
	// refused means that the command is not to start.
	refused
	tokenExpired
	diskFailed
	// hostDied is the first event of a run that another host has left.
	hostDied
)

// transition is what an event does. Without a next phase, the run is left to the next host.
type transition struct {
	action func(*delivery)
	next   store.Phase
}

// transitions says what each event does in each phase. An event that a phase does not list does not interrupt its work.
// Paperclip's death and the host's stop cancel a run that has not asked to survive them.
var transitions = map[store.Phase]map[event]transition{
	store.Preparing: {
		stepDone:  {nil, store.Running},
		refused:   {nil, store.Delivering},
		cancelled: {(*delivery).cancelUnstarted, store.Delivering},
		hostDied:  {(*delivery).loseUnstarted, store.Late},
	},
	store.Running: {
		stepDone:  {nil, store.Delivering},
		cancelled: {nil, store.Delivering},
		hostDied:  {(*delivery).loseCommand, store.Late},
	},
	store.Delivering: {
		stepDone:      {nil, store.Recording},
		tokenExpired:  {(*delivery).noteEnd, store.AwaitingToken},
		cancelled:     {(*delivery).interrupt, store.Recording},
		operatorStop:  {(*delivery).stopAndTell, store.Recording},
		paperclipGone: {nil, store.Late},
		hostStopping:  {nil, store.Late},
		hostDied:      {nil, store.Late},
	},
	// No loop is in this phase. The task's next run takes the result to Delivering.
	store.AwaitingToken: {
		stepDone: {nil, store.Delivering},
		hostDied: {nil, store.Late},
	},
	store.Recording: {
		stepDone:      {nil, store.Closing},
		operatorStop:  {nil, store.Late},
		paperclipGone: {nil, store.Late},
		hostStopping:  {nil, store.Late},
		hostDied:      {nil, store.Late},
	},
	store.Late: {
		stepDone:      {nil, store.Closing},
		operatorStop:  {givesUp(runs.ErrStopped), store.Closing},
		tokenExpired:  {givesUp(errTokenExpired), store.Closing},
		paperclipGone: {},
		hostStopping:  {},
		hostDied:      {nil, store.Late},
	},
	store.Closing: {
		stepDone:      {nil, store.Delivered},
		diskFailed:    {nil, store.Closing},
		paperclipGone: {nil, store.Delivered},
		hostStopping:  {nil, store.Delivered},
	},
}

const (
	// recordingTime is how long Paperclip is left alone with a result. A call with the run's token locks the task and
	// the run, recording locks them in the other order, and Paperclip fails the run that loses such a deadlock.
	recordingTime = 2 * time.Second
	// resumeTimeout is how long a host stays for another's delivery, if its run did not ask to survive.
	resumeTimeout = 5 * time.Minute
	// A token that expires within tokenMargin is not used for a delivery. A result that waits for another token keeps
	// the agent's state from other tasks for at most tokenWaitTimeout.
	tokenMargin, tokenWaitTimeout = 10 * time.Second, 15 * time.Minute
	// tokenLifetime is for a token that does not say.
	tokenLifetime = 48 * time.Hour

	cancelPollInterval, diskRetryInterval = 5 * time.Second, 5 * time.Second
)

var errTokenExpired = errors.New("the run's token expired before Paperclip returned")

// delivery takes one run through its phases. It has the task's claim until the run is delivered or left to another
// host.
type delivery struct {
	runner *Runner
	run    *store.RunRecord
	claim  *store.Claim
	task   client.Task
	ticket *runs.Ticket
	// causes has a context for each event that can interrupt, which ends when the event happens.
	causes     map[event]context.Context
	stop       context.CancelFunc
	wasStopped atomic.Bool
	// mask hides secrets in a sentence about a failure, and warn takes it.
	mask func(string) string
	warn func(string)

	// wake is nil for a run that another host has left. madeBy is the run whose set of sub-tasks this one waits for.
	wake        *wake
	madeBy      string
	unlockState func()
	// isCut is true when the delivery was cancelled or stopped. isClosing is true once closing has been tried.
	isCut, isClosing bool
	// isReleased is true when the loop has ended.
	isReleased bool

	stepLog
}

func (t *Runner) newDelivery(claim *store.Claim, run *store.RunRecord) *delivery {
	never := context.Background()
	stopped, stop := context.WithCancel(never)
	return &delivery{
		runner:      t,
		run:         run,
		claim:       claim,
		task:        t.taskOf(run),
		stop:        stop,
		unlockState: func() {},
		causes: map[event]context.Context{
			hostStopping:  t.Alive,
			paperclipGone: never,
			operatorStop:  stopped,
			cancelled:     never,
		},
		stepLog: stepLog{done: map[string]bool{}, tried: map[string]bool{}},
	}
}

func (d *delivery) onOperatorStop(isDelivering bool) {
	d.wasStopped.Store(true)
	if isDelivering {
		d.stop()
	}
}

// answer runs the loop until Paperclip can have the result, and leaves the rest of it to the background.
func (d *delivery) answer(ctx context.Context, w *wake, madeBy string) (result Result) {
	d.wake, d.madeBy, d.mask, d.warn = w, madeBy, w.masked, w.warn
	d.causes[cancelled], d.causes[paperclipGone] = ctx, w.watched
	d.ticket = w.Runs.Follow(d.run.ID, d.onOperatorStop)
	d.advanceWhile(store.Preparing, store.Running, store.Delivering)
	if d.run.Phase == store.Recording && w.watched.Err() != nil {
		d.handle(paperclipGone)
	}
	switch d.run.Phase {
	case store.Late:
		result = w.toLateResult(ctx, d.run)
	case store.AwaitingToken:
		result = w.toUndeliveredResult(ctx, d.run)
	default:
		d.settleState()
		result = w.toPaperclipResult(ctx, d.run)
		result.Repeatable = result.Repeatable && !d.wasStopped.Load()
	}
	d.warn, d.causes[paperclipGone] = d.logWarning, w.Connected
	if d.run.Phase == store.Recording && !d.awaitsRecord() {
		d.handle(stepDone)
		d.advance() // Closing is quick, and the task's next wake then need not wait for it.
	}
	if !d.isReleased {
		w.finishing.Go(d.finish)
	}
	return result
}

func (d *delivery) finish() { d.advanceWhile(store.Recording, store.Late, store.Closing) }

func (d *delivery) advanceWhile(phases ...store.Phase) {
	for !d.isReleased && slices.Contains(phases, d.run.Phase) {
		d.advance()
	}
}

// advance does the work of the phase until that ends or is interrupted, and goes on to the next phase.
func (d *delivery) advance() {
	// A cancelled command's message has the cause, so Paperclip's own context is the parent where it counts.
	parent, listed := context.Background(), d.interruptions()
	if slices.Contains(listed, cancelled) {
		parent = d.causes[cancelled]
	}
	ctx, interrupt := context.WithCancel(parent)
	defer interrupt()
	for _, e := range listed {
		defer context.AfterFunc(d.causes[e], interrupt)()
		if d.causes[e].Err() != nil && e != cancelled {
			interrupt()
		}
	}
	ended := d.work(ctx)
	if ended == interrupted {
		ended = listed[slices.IndexFunc(listed, func(e event) bool { return d.causes[e].Err() != nil })]
	}
	d.handle(ended)
}

// interruptions returns the events that end the phase's work. A survivor's late delivery outlasts Paperclip.
func (d *delivery) interruptions() (listed []event) {
	for _, e := range []event{hostStopping, paperclipGone, operatorStop, cancelled} {
		isSurvived := e == paperclipGone && d.run.Phase == store.Late && d.run.Survives && d.wake != nil
		if _, isListed := transitions[d.run.Phase][e]; isListed && !isSurvived {
			listed = append(listed, e)
		}
	}
	return listed
}

func (d *delivery) work(ctx context.Context) event {
	switch d.run.Phase {
	case store.Preparing:
		return d.whileSurviving(ctx, d.prepare)
	case store.Running:
		return d.whileSurviving(ctx, d.runCommand)
	case store.Delivering:
		return d.deliver(ctx)
	case store.Recording:
		return d.awaitRecord(ctx)
	case store.Late:
		return d.deliverLate(ctx)
	default:
		return d.close(ctx)
	}
}

// handle carries out a transition, and stores the new phase.
func (d *delivery) handle(e event) {
	t := transitions[d.run.Phase][e]
	if t.action != nil {
		t.action(d)
	}
	if d.run.Result != nil && d.run.ResultAt.IsZero() {
		d.run.ResultAt = time.Now()
	}
	if t.next == "" {
		d.release("Its host ended first. The next one goes on with it.")
		return
	}
	d.run.Phase = t.next
	switch t.next {
	case store.Delivering:
		d.unlockState()
		d.ticket.EndWait(*d.run.Result)
		d.save()
	case store.Late:
		d.run.Late = true
		d.ticket.Detach()
		d.save()
	case store.AwaitingToken:
		d.save()
		d.release("")
	case store.Delivered:
		d.release(strings.Join(d.failures, " "))
	}
}

func (d *delivery) release(failure string) {
	d.isReleased = true
	d.claim.Release()
	d.ticket.Close(*d.run.Result, failure)
	d.stop()
}

// logWarning is for when the run's own log is closed.
func (d *delivery) logWarning(warning string) {
	fmt.Fprintf(os.Stderr, "adapter-host: run %s: %s\n", d.run.ID, warning)
}

// whileSurviving does work that goes on without Paperclip if the run has asked for that. Paperclip can then no longer
// say that the run is cancelled, so it is asked.
func (d *delivery) whileSurviving(ctx context.Context, work func(context.Context) event) event {
	if !d.run.Survives {
		return work(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	late, isMarked := *d.run, make(chan struct{})
	late.Late, late.Phase = true, store.Running // The command may start before this copy is stored.
	unwatch := context.AfterFunc(d.wake.watched, func() {
		d.ticket.Detach()
		_ = d.claim.Save(&late) // Without it, another wake waits rather than says why.
		close(isMarked)
		poll(ctx, cancelPollInterval, func() bool {
			run, _ := d.task.HeartbeatRun(ctx, late.ID) // Paperclip may be away.
			return run.Status == "cancelled"
		})
		cancel(errors.New("it was cancelled in Paperclip"))
	})
	ended := work(ctx)
	if !unwatch() {
		<-isMarked
	}
	if ended == interrupted { // That may have been this function's own cancel.
		return cancelled
	}
	return ended
}

// prepare waits for the task's siblings and for the agent's state, and fetches the inputs.
func (d *delivery) prepare(ctx context.Context) event {
	w := d.wake
	// An operator can stop the run while it waits.
	paperclips := ctx
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w.preparing(true)
	w.onWait = func(progress string) {
		own, _ := w.Adapter.Describe(ctx) // It is only shown.
		d.ticket.Wait(own.Type, w.req, progress, stop)
	}
	if !w.awaitSiblings(ctx, d.claim, d.madeBy) {
		d.run.Skip = &store.Skip{Status: client.Cancelled}
		d.run.Result = rules.Skipped("Nothing was run: the other sub-tasks of this task's parent could not all be created.")
		return refused
	}
	d.run.Result = w.fetchInputs(ctx, d.claim, d.run)
	if d.run.Result == nil {
		d.unlockState = w.takeState(ctx, d.run)
	}
	if paperclips.Err() != nil {
		return interrupted
	}
	if ctx.Err() != nil {
		d.run.Result = new(
			shared.Refusal(shared.CodeCancelled, fmt.Sprintf("Cancelled before the run started: %v.", runs.ErrStopped)))
	}
	if d.run.Result != nil {
		return refused
	}
	// A run that is stored as preparing is known not to have started.
	started := *d.run
	started.Phase = store.Running
	if err := d.claim.Save(&started); err != nil {
		d.run.Result = notStarted(err)
		return refused
	}
	w.preparing(false)
	return stepDone
}

// awaitSiblings waits until the run that made the task has made all its sub-tasks. It returns false if that never will.
func (w *wake) awaitSiblings(ctx context.Context, claim *store.Claim, madeBy string) bool {
	var set *store.Set
	w.await(ctx, "Waiting until all the sub-tasks of its parent exist", func() bool {
		if madeBy != "" {
			set, _ = claim.Set(madeBy) // One that cannot be read holds nothing back.
		}
		return set == nil || set.IsAbandoned
	})
	return set == nil || !set.IsAbandoned
}

func (d *delivery) runCommand(ctx context.Context) event {
	var unspooled []string
	result := d.wake.execute(ctx, d.run, func(file shared.Attachment) {
		if d.run.TaskID == "" {
			d.wake.cannotAttach(file)
		} else if err := d.claim.Spool(d.run, file); err != nil {
			unspooled = append(unspooled, fmt.Sprintf("Could not attach %s: %v.", file.Name, err))
		}
	})
	d.run.Result = &result
	if d.run.TaskID == "" {
		d.wake.warnOfUnheard(result)
	}
	for _, sentence := range unspooled {
		d.fail(sentence, false)
	}
	if err := d.claim.SyncFiles(d.run); err != nil {
		d.fail(fmt.Sprintf("Could not store the attachments: %v.", err), false)
	}
	if ctx.Err() != nil {
		return cancelled
	}
	return stepDone
}

func (d *delivery) deliver(ctx context.Context) event {
	// After a success that leaves its task in progress, Paperclip wakes the agent again.
	isOwnSuccess := d.run.Result.ErrorCode == "" && d.run.Skip == nil && d.run.RanAs == "" && d.run.TaskID != ""
	if isOwnSuccess && ctx.Err() == nil && time.Until(tokenExpiry(d.run.Token)) < tokenMargin {
		return tokenExpired
	}
	if ctx.Err() != nil || d.doInTime(ctx) != nil {
		return interrupted
	}
	return stepDone
}

// awaitsRecord reports whether anything depends on Paperclip's record of the result.
func (d *delivery) awaitsRecord() bool {
	if d.isCut {
		_, hasCost := costOf(d.run)
		return d.wroteStatus || hasCost
	}
	return d.run.Survives || len(rules.PlanFor(d.run).After) > 0
}

// awaitRecord waits to see whether Paperclip took the result, or was shutting down and dropped it.
func (d *delivery) awaitRecord(ctx context.Context) event {
	d.save()
	waiting, cancel := context.WithTimeout(ctx, resumeTimeout)
	defer cancel()
	var run client.HeartbeatRun
	poll(waiting, recordingTime, func() bool {
		var err error
		run, err = d.task.HeartbeatRun(waiting, d.run.ID)
		isRunning := err == nil && (run.Status == "" || run.Status == "running")
		return !isRunning && !client.IsTransient(err)
	})
	if d.isCut { // A write that was given up can land after the cancel, on top of a person's change.
		d.openWrites.Wait()
		d.yieldAgain(waiting)
		if run.Status == "cancelled" {
			d.billIfLost(waiting)
		}
		return stepDone
	}
	if ctx.Err() == nil && (waiting.Err() != nil || run.Status == "interrupted" || run.ErrorCode == "process_lost") {
		return paperclipGone
	}
	if ctx.Err() != nil || d.doAfterRecord(ctx) != nil {
		return interrupted
	}
	return stepDone
}

// deliverLate does what Paperclip would have done with the result. The server may be away for long.
func (d *delivery) deliverLate(ctx context.Context) event {
	valid, cancel := context.WithDeadline(ctx, tokenExpiry(d.run.Token))
	defer cancel()
	switch {
	case valid.Err() == nil && d.doAll(valid, valid) == nil:
		return stepDone
	case ctx.Err() != nil:
		return interrupted
	default:
		return tokenExpired
	}
}

// close stores the task's state in place of the run. While the disk fails, it keeps the claim and tries again, so that
// no wake acts on the old state.
func (d *delivery) close(ctx context.Context) event {
	if d.isClosing {
		pause(ctx, diskRetryInterval)
	}
	d.settleState()
	plan := rules.PlanFor(d.run)
	state := plan.TaskState
	if !d.isClosing {
		d.runner.alert(d.run, plan)
	}
	err := errors.Join(d.claim.EndSet(d.run.ID, d.run.Result.ErrorCode == ""), d.updateWatch(state),
		d.claim.Finish(state, d.run.ID))
	if err == nil {
		if d.run.HasState && d.run.Skip == nil {
			d.runner.finishing.Go(func() { d.runner.passTurn(d.run.Agent.ID) })
		}
		if state.WatcherRetries && d.run.Retry != nil && d.run.Skip == nil {
			d.runner.finishing.Go(func() { d.runner.lookAt(state.RetryAt, store.Key(d.run.Agent.ID, d.run.TaskID)) })
		}
		return stepDone
	}
	if !d.isClosing {
		d.logWarning(fmt.Sprintf("Could not store the task's record, which is tried again while this host runs: %v.", err))
	}
	d.isClosing = true
	if ctx.Err() != nil {
		return interrupted
	}
	return diskFailed
}

func (d *delivery) noteEnd() { d.run.EndedAt = time.Now() }

func (d *delivery) cancelUnstarted() { d.run.Result = notStarted(context.Canceled) }

func (d *delivery) loseUnstarted() {
	d.run.Result = new(shared.Refusal(shared.CodeSpawnFailed, "The adapter's host died before the command started."))
	d.run.Result.ErrorFamily = "transient_upstream"
}

func (d *delivery) loseCommand() {
	d.run.Result = &shared.Result{
		ErrorCode:    shared.CodePluginLost,
		ErrorMessage: "The adapter's host died during the run, so its outcome is unknown. Check what it had done before you run it again.",
	}
}

func (d *delivery) stopAndTell() {
	d.isCut, d.run.EndedAt = true, time.Now()
	d.giveUp(runs.ErrStopped)
	d.tellOfFailure(d.causes[cancelled])
}

func givesUp(cause error) func(*delivery) { return func(d *delivery) { d.giveUp(cause) } }

// Resume starts to finish the deliveries that dead hosts have left.
func (t *Runner) Resume() {
	records := t.storeIn(t.Runs.Dir())

	for _, key := range records.Undelivered() {
		t.finishing.Go(func() {
			if _, err := t.Runs.PrivateDir(); err != nil {
				return
			}
			claim, _ := records.TryClaim(key) // A wake of the task says what is wrong.
			if claim == nil {
				return
			}
			ctx, cancel := context.WithCancel(t.Alive)
			defer cancel()
			if run, _ := claim.Run(); run != nil {
				pause(ctx, recordingTime) // The bridge has just told Paperclip of that host's end.
				if !run.Survives {
					defer time.AfterFunc(resumeTimeout, cancel).Stop()
				}
			}
			t.resume(ctx, claim)
		})
	}
}

// resume enters the loop for the run that a dead host has left under the claim, if there is one, and releases the
// claim. When ctx ends, the run is left to the next host.
func (t *Runner) resume(ctx context.Context, claim *store.Claim) {
	run, _ := claim.Run() // A wake of the task says what is wrong.
	if run != nil && run.Phase == store.Delivered {
		claim.RemoveRun()
	}
	awaitsWake := run != nil && run.Phase == store.AwaitingToken &&
		(!run.HasState || time.Since(run.EndedAt) < tokenWaitTimeout)
	if run == nil || run.Phase == store.Delivered || awaitsWake {
		claim.Release()
		return
	}
	d := t.newDelivery(claim, run)
	d.mask, d.warn, d.causes[paperclipGone] = mask.New(run.Token).Text, d.logWarning, ctx
	if lose := transitions[run.Phase][hostDied].action; lose != nil {
		lose(d) // The list of runs shows the result.
	}
	listed := runs.Run{ID: run.ID, AgentID: run.Agent.ID, AgentName: run.Agent.Name, TaskID: run.TaskID}
	d.ticket = t.Runs.Resume(listed, *run.Result, d.onOperatorStop)
	d.handle(hostDied)
	d.finish()
}

// tokenExpiry reads the claim of a JSON Web Token.
func tokenExpiry(token string) time.Time {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	claims, _ := base64.RawURLEncoding.DecodeString(encoded)
	if expiry := gjson.GetBytes(claims, "exp").Int(); expiry > 0 {
		return time.Unix(expiry, 0)
	}
	return time.Now().Add(tokenLifetime)
}
