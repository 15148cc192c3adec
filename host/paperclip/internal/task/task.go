// Package task makes a run of any adapter a Paperclip task. It asks package rules what a wake is to do, and then takes
// the run through its phases, to the last step of its delivery. It knows nothing of processes.
package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/notify"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// Runner runs tasks on an adapter. It is safe for concurrent use.
type Runner struct {
	Adapter shared.Adapter
	Runs    *runs.Registry
	// Connected ends when Paperclip has died, and Alive when this host is to stop.
	Connected, Alive context.Context
	// Transport is nil for the real network, and WriteFile for the real disk.
	Transport http.RoundTripper
	WriteFile func(path string, content io.Reader, mode fs.FileMode) error

	// readsAllKeys is true once the adapter is known to take a config as Paperclip has it.
	readsAllKeys atomic.Bool
	// finishing counts the deliveries that go on after their calls.
	finishing sync.WaitGroup
	fallback  fallback
	// lastWoken has, for the key of each watched task, what the watcher last woke it for.
	lastWoken sync.Map
	alerts    notify.Sender
}

// Result is a run's result, with what Paperclip is to make of it.
type Result struct {
	shared.Result
	// Repeatable is true when running again does no harm, so that a failure needs no hold.
	Repeatable bool
	// Outlived is true when the run went on without Paperclip, and reports through the API.
	Outlived bool
}

// Observer follows a run.
type Observer struct {
	// Events gets every event but the attachments.
	Events shared.Sink
	// Preparing, unless nil, is called with true while the command is certain not to have started, if that can take long.
	// It is called with false before the command starts.
	Preparing func(bool)
}

// wake is one call of Paperclip's.
type wake struct {
	rules.Wake
	*Runner
	req      shared.Request
	settings agentconfig.Task
	// invalid is what is wrong with the settings.
	invalid   error
	sink      shared.Sink
	warnings  []string
	preparing func(bool)
	// keepsNewerState is true when the run's state would take the agent back behind a later task.
	keepsNewerState bool
	// onWait is told what a run waits for before its command.
	onWait func(progress string)
	// watched ends when Paperclip has died, or has let go of the run.
	watched context.Context
}

// Execute does one run.  ctx ends when Paperclip cancels the run, and
// watched when Paperclip has died or has let go of it.
func (t *Runner) Execute(ctx, watched context.Context, req shared.Request, observer Observer) Result {
	w := &wake{Wake: rules.ReadWake(req.Context), Runner: t, req: req, sink: observer.Events, watched: watched}
	w.preparing, w.onWait = observer.Preparing, func(string) {}
	if w.preparing == nil {
		w.preparing = func(bool) {}
	}
	w.settings, w.invalid = agentconfig.ReadTask(req.Config)
	if w.isUndelivered() {
		return w.runWithoutDelivery(ctx)
	}
	claim, instead := w.claim(ctx)
	if instead == nil {
		return w.runClaimed(ctx, claim)
	}
	return w.toPaperclipResult(ctx, &store.RunRecord{TaskID: w.TaskID, Result: instead, Skip: &store.Skip{}})
}

// Wait returns when no delivery is under way.
func (t *Runner) Wait() {
	t.finishing.Wait()
	t.fallback.remove()
}

// SurvivesRestart reports whether a config's runs go on when Paperclip dies.
func SurvivesRestart(config []byte) bool {
	settings, _ := agentconfig.ReadTask(config) // Execute says what is wrong.
	return settings.SurviveRestart
}

// isUndelivered is true for a run that has no steps, because it has no task or no token.
func (w *wake) isUndelivered() bool {
	return w.req.AuthToken == "" || w.TaskID == "" && !w.settings.SurviveRestart
}

// runClaimed releases the claim, perhaps after it has returned.
func (w *wake) runClaimed(ctx context.Context, claim *store.Claim) Result {
	if previous, _ := claim.Run(); previous != nil { // claim has read it.
		return w.deliverEarlier(ctx, claim, previous)
	}
	run, madeBy := w.newRun(), ""
	var err error
	if run.TaskState, err = claim.TaskState(); err == nil && w.TaskID == "" {
		w.decideOffline(run)
	} else if err == nil {
		madeBy = w.decide(ctx, claim, run)
	}
	err = cmp.Or(err, ctx.Err())
	// A skip that changes nothing has no steps.
	if err == nil && (run.Skip == nil || run.Skip.Status != "") {
		run.Phase = w.firstPhase(run, madeBy)
		w.describeForAlert(run)
		if err = claim.Save(run); err == nil {
			return w.newDelivery(claim, run).answer(ctx, w, madeBy)
		}
	}
	claim.Release()
	if err != nil {
		run.Skip, run.Result = &store.Skip{}, notStarted(err)
	}
	return w.toPaperclipResult(ctx, run)
}

// deliverEarlier delivers, with this run's token, the result of a run whose own had expired. Paperclip has its bill.
func (w *wake) deliverEarlier(ctx context.Context, claim *store.Claim, run *store.RunRecord) Result {
	run.RanAs, run.Phase = run.CommandRun(), store.Delivering
	run.ID, run.Token, run.APIURL = w.req.RunID, w.req.AuthToken, w.req.APIURL
	run.Result.Usage, run.Result.CostUSD, run.Result.CacheAdjustedCostUSD, run.Result.ClearSession = nil, nil, nil, false
	run.Notes = append(run.Notes, fmt.Sprintf("Nothing was run again: this is the result of run %s.", run.RanAs))
	d := w.newDelivery(claim, run)
	d.warn = w.warn
	d.save()
	return d.answer(ctx, w, "")
}

// firstPhase spares a run that has nothing to prepare a write to the disk.
func (w *wake) firstPhase(run *store.RunRecord, madeBy string) store.Phase {
	switch {
	case run.Result != nil:
		return store.Delivering
	case madeBy != "", w.settings.HasState, w.needsInputs(run):
		return store.Preparing
	default:
		return store.Running
	}
}

func (w *wake) runWithoutDelivery(ctx context.Context) Result {
	run := w.newRun()
	w.decideOffline(run)
	if run.Result != nil {
		return w.toPaperclipResult(ctx, run)
	}
	if w.settings.Inputs != nil && w.TaskID != "" {
		w.warn("No input file is fetched: the run has no API token.")
	}
	defer w.takeState(ctx, run)()
	if run.Result == nil {
		run.Result = new(w.execute(ctx, run, w.cannotAttach))
		w.warnOfUnheard(*run.Result)
	}
	w.describeForAlert(run)
	w.alert(run, rules.PlanFor(run))
	return w.toPaperclipResult(ctx, run)
}

func (w *wake) newRun() *store.RunRecord {
	return &store.RunRecord{
		ID:                w.req.RunID,
		Agent:             w.req.Agent,
		TaskID:            w.TaskID,
		ProjectID:         w.ProjectID,
		APIURL:            w.req.APIURL,
		Token:             w.req.AuthToken,
		CloseOnSuccess:    w.settings.CloseOnSuccess,
		SafeToRepeat:      w.settings.SafeToRepeat,
		Survives:          w.settings.SurviveRestart,
		HasState:          w.settings.HasState,
		IsPlanning:        w.Mode == agentconfig.ModePlanning,
		Retry:             w.settings.Retry,
		IsLastTry:         w.Retry >= rules.MaxRetries,
		IsLastWithoutHold: w.Retry == rules.MaxRetries-1,
	}
}

func (t *Runner) taskOf(run *store.RunRecord) client.Task {
	return client.Task{
		Client: client.Client{URL: run.APIURL, Key: run.Token, RunID: run.ID, Transport: t.Transport},
		ID:     run.TaskID, CompanyID: run.Agent.CompanyID, AgentID: run.Agent.ID,
	}
}

func (w *wake) lack() string {
	if w.TaskID == "" {
		return "the run has no task"
	}
	return "the run has no API token"
}

func (w *wake) cannotAttach(file shared.Attachment) {
	w.warn(fmt.Sprintf("Could not attach %s: %s.", file.Name, w.lack()))
}

func (w *wake) warnOfUnheard(result shared.Result) {
	closes := w.settings.CloseOnSuccess != nil && *w.settings.CloseOnSuccess && w.TaskID != "" && result.ErrorCode == ""
	if result.Question != nil || len(result.Subtasks) > 0 || result.TaskStatus != "" || closes {
		w.warn(fmt.Sprintf("No question, sub-task or change of status is acted on: %s.", w.lack()))
	}
}

func invalid(err error) shared.Result {
	return shared.Refusal(shared.CodeInvalidConfig, fmt.Sprintf("Invalid config: %v.", err))
}

var errTimedOut = errors.New("timeoutSec has passed")

// execute calls the adapter, and stages the state that a success leaves.
func (w *wake) execute(ctx context.Context, run *store.RunRecord, attach func(shared.Attachment)) shared.Result {
	req, timeout := w.forAdapter(ctx, w.req, w.settings)
	inputs := run.TaskState.Inputs
	if run.IsSubtask {
		req.Context = rules.WithoutParams(req.Context)
	}
	req.Context = client.Unescape(rules.WithReason(req.Context, inputs.Reason))
	req.Answer, req.Attempt = inputs.Answer, inputs.Attempt
	req.Protected.Hidden = append(w.exposedRecords(), req.Protected.Hidden...)
	if timeout > 0 {
		var release func()
		ctx, release = context.WithTimeoutCause(ctx, timeout, errTimedOut)
		defer release()
	}
	result, err := w.Adapter.Execute(ctx, req, func(event shared.Event) {
		if event.Attachment != nil {
			attach(*event.Attachment)
		} else {
			w.sink.Send(event)
		}
	})
	if err != nil {
		return host.ResultOf(err)
	}
	if result.ErrorCode == shared.CodeCancelled && errors.Is(context.Cause(ctx), errTimedOut) {
		result.ErrorCode, result.TimedOut = shared.CodeTimeout, true
		result.ErrorMessage = fmt.Sprintf("Timed out after %vs.", timeout.Seconds())
	}
	// Another adapter may not have checked.
	if err := result.CheckTask(); err != nil {
		result.Question, result.Subtasks, result.TaskStatus, result.OnSubtaskFailure = nil, nil, "", ""
		if result.ErrorCode == "" {
			result.ErrorCode, result.ErrorMessage = shared.CodeInvalidResult,
				fmt.Sprintf("The result cannot be carried out: %v.", err)
		}
	}
	w.stageState(&result)
	return result
}

func (w *wake) masked(text string) string {
	if text == "" {
		return "" // A masker is costly to build.
	}
	return mask.ForRequest(w.req).Text(text)
}

func (w *wake) warn(warning string) {
	warning = w.masked(warning)
	w.warnings = append(w.warnings, warning)
	w.sink.Send(shared.Event{Warning: warning})
}

// await tries until an attempt is the last, or ctx ends. If the first is not the last, it shows the progress line.
func (w *wake) await(ctx context.Context, progress string, attempt func() (isLast bool)) {
	if !attempt() {
		w.onWait(progress)
		w.sink.Send(shared.Event{Progress: progress})
		poll(ctx, 250*time.Millisecond, attempt)
	}
}

// poll makes an attempt after each interval, until one is the last or ctx ends.
func poll(ctx context.Context, interval time.Duration, attempt func() (isLast bool)) {
	for pause(ctx, interval) && !attempt() { //nolint:revive // The attempt is the work.
	}
}

// pause returns false if ctx ends first.
func pause(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-ctx.Done():
		return false
	}
}
