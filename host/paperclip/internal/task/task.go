// Package task makes a run of any adapter a Paperclip task. It decides which wakes run, brings in the parameters and an
// answer, and takes out files, questions, sub-tasks, the status and the request for a retry. It knows nothing of
// processes. A call to Paperclip that fails leaves a warning, and never changes the result.
package task

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

const callTimeout = 10 * time.Second

// Runner runs tasks on an adapter. It is safe for concurrent use.
type Runner struct {
	Adapter shared.Adapter

	// These are for the work that runs have left after their results: Died closes when Paperclip has, and Stopped ends
	// when that work is to be given up. Either may be nil.
	Died    <-chan struct{}
	Stopped context.Context

	// isProcess is true once the adapter is known to be the process adapter, which has this package's keys itself.
	isProcess atomic.Bool
	// finishing counts the runs that have work left after their result.
	finishing sync.WaitGroup
}

// Outcome is a result, with what Paperclip is to make of it.
type Outcome struct {
	shared.Result
	// Repeatable is true when running again does no harm, so that a failure needs no hold.
	Repeatable bool
	// Delivered is true when Paperclip died first, so that this package has dealt with the result.
	Delivered bool
}

// run is one wake of an agent.
type run struct {
	req      shared.Request
	settings settings
	wake     wake
	server   api.Client
	sink     shared.Sink
	warnings []string
	// failures are the warnings about calls to Paperclip.
	failures []error
	// late is true once Paperclip is known to have lost the run.
	late bool
}

// Execute does one run. It passes on every event but the attachments, which it uploads. gone, which may be nil,
// closes when Paperclip has died or has let go of the run.
func (t *Runner) Execute(ctx context.Context, req shared.Request, sink shared.Sink, gone <-chan struct{}) Outcome {
	settings, err := readSettings(req.Config)
	if err != nil {
		return Outcome{Result: invalid(err), Repeatable: true}
	}
	r := &run{
		req: req, settings: settings, wake: readWake(req.Context), sink: sink,
		server: api.Client{URL: req.APIURL, Key: req.AuthToken, RunID: req.RunID, Timeout: callTimeout, Retries: true},
	}
	if why := settings.reasonToSkip(r.wake); why != "" {
		r.keepStatus(ctx)
		return r.present(ctx, skipped(why))
	}
	if settings.survives {
		return t.executeLasting(ctx, r, gone)
	}
	result := t.execute(ctx, r, func(file shared.Attachment) { r.upload(ctx, file) })
	if ctx.Err() == nil {
		if handOver := r.settle(ctx, result); handOver != nil {
			t.finishing.Go(func() { r.afterRun(context.WithoutCancel(ctx), "", handOver) })
		}
	}
	return r.present(ctx, result)
}

// Wait returns when no run has work left.
func (t *Runner) Wait() { t.finishing.Wait() }

func invalid(err error) shared.Result {
	return shared.Refusal(shared.CodeInvalidConfig, fmt.Sprintf("Invalid config: %v.", err))
}

func skipped(why string) shared.Result {
	return shared.Result{ExitCode: new(0), Summary: why, ResultJSON: []byte(`{"stdout":"","stderr":"","skipped":true}`)}
}

func (t *Runner) execute(ctx context.Context, r *run, attach func(shared.Attachment)) shared.Result {
	req, timeout := t.forAdapter(ctx, r.req, r.settings)
	var err error
	if req.Params, err = r.fetchParams(ctx); err != nil && ctx.Err() == nil {
		refusal := shared.Refusal(shared.CodeSpawnFailed, r.masked(fmt.Sprintf("The command was not started, because the routine's parameters could not be fetched: %v.", err)))
		if api.IsTransient(err) && !errors.Is(err, errTriggerGone) {
			refusal.ErrorFamily = familyTransient
		}
		return refusal
	}
	req.Answer = r.wake.answer
	if timeout > 0 {
		var release func()
		ctx, release = context.WithTimeoutCause(ctx, timeout, errTimedOut)
		defer release()
	}
	result, err := t.Adapter.Execute(ctx, req, func(event shared.Event) {
		if event.Attachment != nil {
			attach(*event.Attachment)
		} else {
			r.sink.Send(event)
		}
	})
	if err != nil {
		return host.ResultOf(err)
	}
	if result.ErrorCode == shared.CodeCancelled && errors.Is(context.Cause(ctx), errTimedOut) {
		result.ErrorCode, result.ErrorMessage, result.TimedOut = shared.CodeTimeout, fmt.Sprintf("Timed out after %vs.", timeout.Seconds()), true
	}
	return result
}

var errTimedOut = errors.New("timeoutSec has passed")

func (r *run) upload(ctx context.Context, file shared.Attachment) {
	err := r.unreachable()
	if err == nil {
		err = r.server.Upload(ctx, file.Name, file.ContentType, file.Data, "companies", r.req.Agent.CompanyID, "issues", r.wake.taskID, "attachments")
	}
	if err != nil {
		r.failed("Could not attach %s: %v.", file.Name, err)
	}
}

// unreachable says why the run cannot act on a task.
func (r *run) unreachable() error {
	switch {
	case r.wake.taskID == "":
		return errors.New("the run has no task")
	case r.req.AuthToken == "":
		return errors.New("the run has no API token")
	default:
		return nil
	}
}

// call addresses the run's task, or something beneath it.
func (r *run) call(ctx context.Context, method string, body any, below ...string) (gjson.Result, error) {
	if err := r.unreachable(); err != nil {
		return gjson.Result{}, err
	}
	return r.server.Call(ctx, method, body, append([]string{"issues", r.wake.taskID}, below...)...)
}

func (r *run) masked(text string) string {
	return mask.ForRequest(r.req).Text(text)
}

func (r *run) warn(format string, args ...any) {
	warning := r.masked(fmt.Sprintf(format, args...))
	r.warnings = append(r.warnings, warning)
	r.sink.Send(shared.Event{Warning: warning})
}

// failed warns of a call to Paperclip that did not work.
func (r *run) failed(format string, args ...any) {
	r.warn(format, args...)
	r.failures = append(r.failures, errors.New(r.warnings[len(r.warnings)-1]))
}
