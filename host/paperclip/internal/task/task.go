// Package task makes a run of any adapter a Paperclip task, in three steps: gather, plan and deliver. It knows nothing of
// processes. docs/architecture.md tells how they fit together.
package task

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/gather"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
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
	// Transport is nil for the default one.
	Transport http.RoundTripper

	// isProcess is true once the adapter is known to be the process adapter, which has this package's keys itself.
	isProcess atomic.Bool
	// finishing counts the deliveries that go on after their calls.
	finishing sync.WaitGroup
	fallback  fallback
}

// Outcome is a result, with what Paperclip is to make of it.
type Outcome struct {
	shared.Result
	// Repeatable is true when running again does no harm, so that a failure needs no hold.
	Repeatable bool
	// Outlived is true when the run went on without Paperclip, and reports through the API.
	Outlived bool
}

// wake is one call of Paperclip's.
type wake struct {
	gather.Wake
	*Runner
	req      shared.Request
	settings agentconfig.Task
	// invalid is what is wrong with the settings.
	invalid  error
	sink     shared.Sink
	warnings []string
	// watched ends when Paperclip has died, or has let go of the run.
	watched context.Context
}

// Execute does one run. It passes on every event but the attachments. ctx ends when Paperclip cancels the run, and watched
// when Paperclip has died or has let go of it.
func (t *Runner) Execute(ctx, watched context.Context, req shared.Request, sink shared.Sink) Outcome {
	w := &wake{Wake: gather.ReadWake(req.Context), Runner: t, req: req, sink: sink, watched: watched}
	w.settings, w.invalid = agentconfig.ReadTask(req.Config)
	if w.isAlone() {
		return w.alone(ctx)
	}
	claim, instead := w.claim(ctx)
	if instead != nil {
		return w.present(ctx, &record.Run{TaskID: w.TaskID, Result: instead, Skip: &record.Skip{}})
	}
	return w.claimed(ctx, claim)
}

// isAlone is true for a run that has no steps, because it has no task or no token.
func (w *wake) isAlone() bool {
	return w.req.AuthToken == "" || w.TaskID == "" && !w.settings.SurviveRestart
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

func (w *wake) newRun(decision gather.Decision) *record.Run {
	run := &record.Run{
		ID: w.req.RunID, Agent: w.req.Agent, TaskID: w.TaskID, ProjectID: w.ProjectID, APIURL: w.req.APIURL, Token: w.req.AuthToken,
		CloseOnSuccess: w.settings.CloseOnSuccess, SafeToRepeat: w.settings.SafeToRepeat, Survives: w.settings.SurviveRestart,
		IsSubtask: decision.IsSubtask, HasState: w.settings.HasState,
		IsLastTry: w.Retry >= gather.MaxRetries, Standing: decision.Standing, Mark: decision.Mark, Skip: decision.Skip, Result: decision.Result,
	}
	switch {
	case w.invalid != nil && (run.Skip == nil || w.TaskID == "" || w.req.AuthToken == ""):
		run.Skip, run.Result = nil, new(invalid(w.invalid))
	case run.Result != nil:
		run.Result.ErrorMessage = w.masked(run.Result.ErrorMessage)
	}
	return run
}

func (w *wake) alone(ctx context.Context) Outcome {
	decision := gather.Alone(w.Wake, w.settings)
	run := w.newRun(decision)
	if run.Result == nil {
		if w.settings.Inputs != nil && w.TaskID != "" {
			w.warn("No input file is fetched: the run has no API token.")
		}
		run.Result = new(w.executeInTurn(ctx, decision, w.cannotAttach))
		w.warnOfUnheard(*run.Result)
	}
	return w.present(ctx, run)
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

// execute calls the adapter.
func (w *wake) execute(ctx context.Context, decision gather.Decision, attach func(shared.Attachment)) shared.Result {
	req, timeout := w.forAdapter(ctx, w.req, w.settings)
	inputs := decision.Standing.Inputs
	if decision.IsSubtask {
		req.Context = gather.WithoutParams(req.Context)
	}
	req.Context = issue.Unescape(gather.WithReason(req.Context, inputs.Reason))
	req.Params, req.Answer, req.Attempt = decision.Params, inputs.Answer, inputs.Attempt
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
		result.ErrorCode, result.ErrorMessage, result.TimedOut = shared.CodeTimeout, fmt.Sprintf("Timed out after %vs.", timeout.Seconds()), true
	}
	// Another adapter may not have checked.
	if err := result.CheckTask(); err != nil {
		result.Question, result.Subtasks, result.TaskStatus, result.OnSubtaskFailure = nil, nil, "", ""
		if result.ErrorCode == "" {
			result.ErrorCode, result.ErrorMessage = shared.CodeInvalidResult, fmt.Sprintf("The result cannot be carried out: %v.", err)
		}
	}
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
