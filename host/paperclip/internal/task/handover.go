package task

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
)

const (
	handoverTimeout = 30 * time.Second
	// recordingTime is how long Paperclip is left alone with a result. A call with the run's token locks the task and
	// the run, recording locks them in the other order, and Paperclip fails the run that loses such a deadlock.
	recordingTime = 2 * time.Second
)

// afterRun calls handOver once Paperclip has recorded the run's end. On a task with a review stage, "done" passes the
// task to the reviewer, and Paperclip would first cancel the run that asks for it. status is the run's, if it is known.
func (r *run) afterRun(ctx context.Context, status string, handOver func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	var err error
	if status == "" {
		status, err = r.awaitEnd(ctx)
	}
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
		time.Sleep(recordingTime)
		row, err := fetchRun(ctx, r.server)
		if status := row.Get("status").Str; err != nil || status != "running" {
			return status, err
		}
	}
}

// fetchRun returns Paperclip's row for the run whose token the client has.
func fetchRun(ctx context.Context, server api.Client) (gjson.Result, error) {
	return server.Call(ctx, http.MethodGet, nil, "heartbeat-runs", server.RunID)
}
