package gather

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

const callsAtOnce = 4

// Fetcher gets what a run is given besides its wake.
type Fetcher struct {
	Task     issue.Task
	Claim    *record.Claim
	Settings agentconfig.Task

	resultBytes atomic.Int64
}

// Fetch puts the task's files, and the results of the sub-tasks that the run joins, into the request. It returns a result
// if the command must not start. Each sub-task and each file takes a fixed number of calls.
func (f *Fetcher) Fetch(ctx context.Context, joined []string, req *shared.Request) *shared.Result {
	if err := os.MkdirAll(f.Claim.InputsDir(), 0o700); err != nil {
		return refusal("there is no room for its input files", err)
	}
	lists := make([][]attachment, 1+len(joined))
	subtasks := make([]shared.SubtaskResult, len(joined))
	err := forEach(ctx, len(joined), func(ctx context.Context, i int) (err error) {
		subtasks[i], lists[1+i], err = f.subtask(ctx, joined[i])
		return err
	})
	if err != nil {
		return refusal("its sub-tasks' results could not be fetched", err)
	}
	if lists[0], err = f.list(ctx, f.Task.ID); err == nil {
		err = f.downloadAll(ctx, lists)
	}
	if err != nil {
		return refusal("its input files could not be fetched", err)
	}
	for i := range subtasks {
		subtasks[i].Inputs = inputsOf(lists[1+i])
	}
	req.Inputs, req.Subtasks = inputsOf(lists[0]), subtasks
	return nil
}

func forEach(ctx context.Context, count int, work func(ctx context.Context, i int) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for i := 0; i < count && working.Err() == nil; i++ {
		group.Go(func() error { return work(working, i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func retry(ctx context.Context, more time.Duration, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience+more)
	defer cancel()
	return api.Retry(ctx, conflictTime, func() error { return attempt(ctx) })
}

func (f *Fetcher) subtask(ctx context.Context, id string) (result shared.SubtaskResult, files []attachment, err error) {
	var child issue.Child
	var outcome record.Outcome
	err = retry(ctx, 0, func(ctx context.Context) error {
		row, err := f.Task.Get(ctx, "issues", id)
		if err != nil {
			return err
		}
		child = issue.Child{ID: id, Title: row.Get("title").Str, Status: issue.Status(row.Get("status").Str), Assignee: row.Get("assigneeAgentId").Str}
		_, result.Params, _ = issue.SplitParams(row.Get("description").Str) // The sub-task has failed for that.
		outcome, err = outcomeOf(ctx, f.Task, f.Claim, child)
		return err
	})
	if api.StatusOf(err) == http.StatusNotFound && child.ID == "" {
		return shared.SubtaskResult{ID: id, Status: string(issue.Cancelled), ErrorMessage: "It was deleted."}, nil, nil
	}
	if err != nil && !errors.Is(err, errStillRunning) {
		return result, nil, err
	}
	result.ID, result.Title, result.Status, result.Summary, result.ResultJSON = id, child.Title, string(child.Status), outcome.Summary, outcome.ResultJSON
	if child.Status != issue.Done {
		result.ErrorMessage = outcome.ErrorMessage
	}
	if !issue.HasEnded(child.Status) {
		result.Status = "failed"
	}
	if f.resultBytes.Add(int64(len(result.Params)+len(result.Summary)+len(result.ResultJSON))) > shared.MaxRequestBytes {
		return result, nil, errors.New("together they are over the limit of 32 MiB; have the sub-tasks attach files")
	}
	files, err = f.list(ctx, id)
	return result, files, err
}
