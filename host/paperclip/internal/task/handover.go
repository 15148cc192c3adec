package task

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"
)

const (
	handoverTimeout      = 30 * time.Second
	handoverPollInterval = 25 * time.Millisecond
)

// afterRun calls handOver once Paperclip has recorded the run's end. On a task with a review stage, "done" passes the
// task to the reviewer, and Paperclip would first cancel the run that asks for it.
func (t *Runner) afterRun(ctx context.Context, r *run, handOver func(context.Context) error) {
	done := make(chan struct{})
	t.handovers.Store(r.wake.taskID, done)
	t.handing.Go(func() {
		defer t.handovers.CompareAndDelete(r.wake.taskID, done)
		defer close(done)
		ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
		defer cancel()
		status, err := r.awaitEnd(ctx)
		if status == "succeeded" {
			err = handOver(ctx)
		}
		if err != nil {
			// The run's own log is closed by now.
			fmt.Fprintln(os.Stderr, r.masked(fmt.Sprintf("adapter-host: run %s succeeded, but its task could not be passed to its reviewer: %v", r.req.RunID, err)))
		}
	})
}

func (r *run) awaitEnd(ctx context.Context) (status string, err error) {
	for {
		row, err := r.server.Call(ctx, http.MethodGet, nil, "heartbeat-runs", r.req.RunID)
		if status := row.Get("status").Str; err != nil || status != "running" {
			return status, err
		}
		time.Sleep(handoverPollInterval)
	}
}

// awaitHandover reports whether the task was about to be passed on. Paperclip may see it open meanwhile, and wake the agent again.
func (t *Runner) awaitHandover(ctx context.Context, taskID string) bool {
	done, found := t.handovers.Load(taskID)
	if found {
		select {
		case <-done.(chan struct{}):
		case <-ctx.Done():
		}
	}
	return found
}

// Wait returns when every task has been passed on.
func (t *Runner) Wait() { t.handing.Wait() }
