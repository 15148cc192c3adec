package main

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const heartbeatInterval = time.Second

// RunAgent runs a process config once, on whichever worker is free.
func RunAgent(ctx workflow.Context, config json.RawMessage) (result shared.Result, err error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		// The config's timeoutSec is the real clock.
		StartToCloseTimeout: 30 * 24 * time.Hour,
		HeartbeatTimeout:    10 * heartbeatInterval,
		WaitForCancellation: true,
		// A command may have done part of its work, so only a person may decide to run it again.
		RetryPolicy: &temporal.RetryPolicy{MaximumAttempts: 1},
	})
	err = workflow.ExecuteActivity(ctx, (*activities).Execute, config).Get(ctx, &result)
	return result, err
}

type activities struct {
	adapter shared.Adapter
}

// Execute does the run. A failure or cancellation carries the result as its details.
func (a *activities) Execute(ctx context.Context, config json.RawMessage) (shared.Result, error) {
	// The heartbeat goes on through the grace period of a cancelled run.
	ended := make(chan struct{})
	defer close(ended)
	go func() {
		for {
			activity.RecordHeartbeat(ctx)
			select {
			case <-ended:
				return
			case <-time.After(heartbeatInterval):
			}
		}
	}()

	req := shared.Request{RunID: activity.GetInfo(ctx).WorkflowExecution.RunID, Config: config}
	result, err := a.adapter.Execute(ctx, req, func(event shared.Event) {
		_, _ = os.Stdout.Write(event.Stdout)
		_, _ = os.Stderr.Write(event.Stderr)
	})
	if err != nil {
		result = host.ResultOf(err)
	}
	switch result.ErrorCode {
	case "":
		return result, nil
	case shared.CodeCancelled:
		return result, temporal.NewCanceledError(result)
	default:
		return result, temporal.NewNonRetryableApplicationError(result.ErrorMessage, string(result.ErrorCode), nil, result)
	}
}
