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
func (r *run) afterRun(ctx context.Context, handOver func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	status, err := r.awaitEnd(ctx)
	if status == "succeeded" {
		err = handOver(ctx)
	}
	if err != nil {
		// The run's own log is closed by now.
		fmt.Fprintln(os.Stderr, r.masked(fmt.Sprintf("adapter-host: run %s succeeded, but its task stays in the backlog, because it could not be passed to its reviewer: %v", r.req.RunID, err)))
	}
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
