package task

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/deliver"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/plan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

const (
	// recordingTime is how long Paperclip is left alone with a result. A call with the run's token locks the task and
	// the run, recording locks them in the other order, and Paperclip fails the run that loses such a deadlock.
	recordingTime = 2 * time.Second
	// resumePatience is how long a host stays for another's delivery, if its run did not ask to survive.
	resumePatience = 5 * time.Minute
	// tokenLifetime is for a token that does not say.
	tokenLifetime = 48 * time.Hour
)

var errTokenExpired = errors.New("Paperclip did not return before the run's token expired") //nolint:staticcheck // It starts with a name.

// courier has a claim, until its run is delivered or is left to another host.
type courier struct {
	deliver.Delivery
	runner *Runner
	ticket *runs.Ticket
	// life ends when the host stops, or an operator stops the delivery.
	life       context.Context
	end        context.CancelCauseFunc
	wasStopped atomic.Bool
}

func (t *Runner) reach(run *record.Run) issue.Task {
	client := api.Client{URL: run.APIURL, Key: run.Token, RunID: run.ID, Transport: t.Transport}
	return issue.Task{Client: client, ID: run.TaskID, CompanyID: run.Agent.CompanyID, AgentID: run.Agent.ID}
}

func (t *Runner) newCourier(claim *record.Claim, run *record.Run) *courier {
	c := &courier{runner: t, Delivery: deliver.Delivery{Run: run, Claim: claim, Task: t.reach(run)}}
	c.life, c.end = context.WithCancelCause(t.Alive)
	return c
}

func (c *courier) stop(isDelivering bool) {
	c.wasStopped.Store(true)
	if isDelivering {
		c.end(runs.ErrStopped)
	}
}

// logWarning is for when the run's own log is closed.
func (c *courier) logWarning(warning string) {
	fmt.Fprintf(os.Stderr, "adapter-host: run %s: %s\n", c.Run.ID, warning)
}

// finish stores the task's standing in place of the run.
func (c *courier) finish(cause error) {
	if cause != nil {
		c.GiveUp(cause)
	}
	c.settleState()
	if err := errors.Join(c.Claim.EndSet(c.Run.ID, c.Run.Result.ErrorCode == ""), c.Claim.Finish(plan.For(c.Run).Standing)); err != nil {
		c.logWarning(fmt.Sprintf("Could not store the task's record: %v.", err))
	}
	c.release(strings.Join(c.Failures, " "))
}

func (c *courier) release(failure string) {
	c.Claim.Release()
	c.ticket.Close(*c.Run.Result, failure)
	c.end(nil)
}

func (c *courier) markLate() {
	c.Run.Late = true
	c.ticket.Detach()
	c.Save()
}

// deliverLate does what Paperclip would have done with the result. When ctx ends, the next host goes on with it.
func (c *courier) deliverLate(ctx context.Context) {
	attempt, cancel := context.WithDeadlineCause(c.life, tokenExpiry(c.Run.Token), errTokenExpired)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	err := cmp.Or(ctx.Err(), context.Cause(attempt))
	if err == nil {
		err = c.Do(attempt)
	}
	if err == nil || errors.Is(err, errTokenExpired) || errors.Is(err, runs.ErrStopped) {
		c.finish(err)
	} else {
		c.release("Its host ended first. The next one goes on with it.")
	}
}

// deliverLateInBackground outlasts Paperclip only for a run that asked to.
func (c *courier) deliverLateInBackground() {
	if c.Run.Survives {
		c.deliverLate(c.life)
	} else {
		c.deliverLate(c.runner.Connected)
	}
}

// afterRecording waits to see whether Paperclip took the result, or was shutting down and dropped it.
func (c *courier) afterRecording() {
	waiting, cancel := context.WithTimeout(c.life, resumePatience)
	defer cancel()
	defer context.AfterFunc(c.runner.Connected, cancel)()
	var row gjson.Result
	for err := error(nil); waiting.Err() == nil && (api.IsTransient(err) || err == nil && cmp.Or(row.Get("status").Str, "running") == "running"); {
		pause(waiting, recordingTime)
		row, err = c.Task.Get(waiting, "heartbeat-runs", c.Run.ID)
	}
	isDropped := waiting.Err() != nil || row.Get("status").Str == "interrupted" || row.Get("errorCode").Str == "process_lost"
	if !isDropped && c.DoAfter(c.life) == nil {
		c.finish(nil)
		return
	}
	c.markLate()
	c.deliverLateInBackground()
}

// Resume starts to finish the deliveries that dead hosts have left.
func (t *Runner) Resume() {
	store := record.Store(t.Runs.Dir())
	t.finishing.Go(store.Prune)
	for _, key := range store.Undelivered() {
		t.finishing.Go(func() {
			if _, err := t.Runs.PrivateDir(); err != nil {
				return
			}
			claim, _ := store.TryClaim(key) // A wake of the task says what is wrong.
			if claim == nil {
				return
			}
			run, _ := claim.Run()
			if run == nil {
				claim.Release()
				return
			}
			ctx, cancel := context.WithCancel(t.Alive)
			defer cancel()
			pause(ctx, recordingTime) // The bridge has just told Paperclip of that host's end.
			if !run.Survives {
				defer time.AfterFunc(resumePatience, cancel).Stop()
			}
			t.resume(ctx, claim, run)
		})
	}
}

// resume finishes the delivery of a run whose host has died, and releases the claim.
func (t *Runner) resume(ctx context.Context, claim *record.Claim, run *record.Run) {
	if run.Result == nil {
		run.Result = &shared.Result{
			ErrorCode:    shared.CodePluginLost,
			ErrorMessage: "The adapter's host died during the run, so its outcome is unknown. Check what it had done before you run it again.",
		}
	}
	c := t.newCourier(claim, run)
	c.IsResumed, c.Mask, c.Warn = true, mask.New(run.Token).Text, c.logWarning
	c.ticket = t.Runs.Resume(runs.Run{ID: run.ID, AgentID: run.Agent.ID, AgentName: run.Agent.Name, TaskID: run.TaskID}, *run.Result, c.stop)
	c.markLate()
	c.deliverLate(ctx)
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
