package task

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	// longestDelivery is how long a run's token is good for, if it does not say.
	longestDelivery    = 48 * time.Hour
	deliveryPause      = time.Second
	cancelPollInterval = 5 * time.Second
	// dyingTime is how long a Paperclip that has stopped answering may take to be gone.
	dyingTime = 15 * time.Second
)

// executeLasting does a run with surviveRestart. If Paperclip does not record its result, that is delivered through the API.
func (t *Runner) executeLasting(ctx context.Context, r *run, gone <-chan struct{}) Outcome {
	if refusal, refused := t.refuseSecondCopy(ctx, r); refused {
		return r.present(ctx, refusal)
	}
	// The caller ends ctx once it has the result.
	lasting, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	untie := context.AfterFunc(ctx, func() { giveUp(context.Cause(ctx)) })
	runCtx, ticket := runs.WithTicket(ctx, func() { giveUp(runs.ErrStopped) })
	runCtx, endRun := context.WithCancelCause(runCtx)
	defer endRun(nil)
	go func(server api.Client) {
		select {
		case <-gone:
			if runCtx.Err() == nil {
				ticket.Detach()
				endRun(awaitCancel(runCtx, server))
			}
		case <-runCtx.Done():
		}
	}(r.server)
	var files []shared.Attachment
	result := t.execute(runCtx, r, func(file shared.Attachment) {
		file.Data = bytes.Clone(file.Data)
		files = append(files, file)
	})
	endRun(nil)
	if registry := t.registry(); registry != nil && registry.Unpublished() != nil {
		r.warn("Had Paperclip restarted, nothing would have kept a second copy of this run from starting: %v.", registry.Unpublished())
	}
	d := delivery{run: r, result: result, gone: gone, ticket: ticket}
	lasting, release := context.WithDeadlineCause(lasting, tokenExpiry(r.req.AuthToken), errors.New("Paperclip did not return before the run's token expired")) //nolint:staticcheck // It starts with a name.
	finish := func() {
		ticket.Close(errors.Join(context.Cause(lasting), errors.Join(r.failures...)))
		release()
		giveUp(nil)
	}
	if ctx.Err() != nil {
		giveUp(context.Cause(ctx))
		finish()
		return r.present(ctx, result)
	}
	r.server.Persist = d.persist
	handOver := d.settle(lasting, files)
	if d.isGone() {
		d.report(lasting, handOver)
		finish()
		return Outcome{Delivered: true}
	}
	outcome := r.present(ctx, result)
	untie()
	r.sink, d.gone = nil, t.Died
	t.finishing.Go(func() {
		defer finish()
		defer context.AfterFunc(cmp.Or(t.Stopped, context.Background()), func() { giveUp(context.Cause(t.Stopped)) })()
		if status, dropped := d.awaitRecord(lasting); dropped {
			d.report(lasting, handOver)
		} else if handOver != nil {
			r.afterRun(lasting, status, handOver)
		}
	})
	return outcome
}

// awaitCancel returns when ctx ends, or Paperclip shows the run as cancelled. It can no longer say so itself.
func awaitCancel(ctx context.Context, server api.Client) error {
	for server.Retries = false; ctx.Err() == nil; {
		if row, _ := fetchRun(ctx, server); row.Get("status").Str == "cancelled" {
			break
		}
		select {
		case <-ctx.Done():
		case <-time.After(cancelPollInterval):
		}
	}
	return errors.New("it was cancelled in Paperclip")
}

func (t *Runner) registry() *runs.Registry {
	if hosted, ok := t.Adapter.(interface{ Registry() *runs.Registry }); ok {
		return hosted.Registry()
	}
	return nil
}

// refuseSecondCopy looks for a run of the same agent and task that has outlived an earlier Paperclip.
func (t *Runner) refuseSecondCopy(ctx context.Context, r *run) (_ shared.Result, refused bool) {
	registry := t.registry()
	if registry == nil {
		return shared.Result{}, false
	}
	// Paperclip may retry a run that it takes for lost, after that has been delivered.
	retried := gjson.GetBytes(r.req.Context, "retryOfRunId").Str
	others, err := registry.List(ctx, retried != "")
	for _, other := range others {
		switch {
		case other.AgentID != r.req.Agent.ID || other.TaskID != r.wake.taskID:
		case other.Delivery == runs.Pending:
			return skipped(fmt.Sprintf("Nothing was run: run %s has outlived a restart of Paperclip, and will report here when it ends.", other.ID)), true
		case other.Delivery == runs.Delivered && other.ID == retried && other.ErrorCode == "":
			return skipped(fmt.Sprintf("Nothing was run: run %s outlived a restart of Paperclip, and succeeded.", other.ID)), true
		}
	}
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		refusal := shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The command was not started, because an earlier run may still be going: %v.", err))
		refusal.ErrorFamily = familyTransient
		return refusal, true
	}
	return shared.Result{}, false
}

// tokenExpiry reads the claim of a JSON Web Token.
func tokenExpiry(token string) time.Time {
	_, rest, _ := strings.Cut(token, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	claims, _ := base64.RawURLEncoding.DecodeString(encoded)
	if expiry := gjson.GetBytes(claims, "exp").Int(); expiry > 0 {
		return time.Unix(expiry, 0)
	}
	return time.Now().Add(longestDelivery)
}
