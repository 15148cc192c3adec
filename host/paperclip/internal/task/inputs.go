package task

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// fetcher gets a task's files, and the results of the sub-tasks that its run joins. Each sub-task and each file takes a
// fixed number of calls.
type fetcher struct {
	task    client.Task
	records store.Store
	// dir is where the files go.
	dir      string
	settings agentconfig.Task

	resultBytes atomic.Int64
}

func (w *wake) needsInputs(run *store.RunRecord) bool {
	return w.TaskID != "" && (w.settings.Inputs != nil || len(run.TaskState.Inputs.Subtasks) > 0)
}

// fetchInputs completes the request. It returns a result if the command must not start.
func (w *wake) fetchInputs(ctx context.Context, claim *store.Claim, run *store.RunRecord) *shared.Result {
	if !w.needsInputs(run) {
		return nil
	}
	w.sink.Send(shared.Event{Progress: "Fetching its inputs"})
	if err := os.MkdirAll(claim.InputsDir(), 0o700); err != nil {
		return w.refuse("there is no room for its input files", err)
	}
	f := fetcher{task: w.taskOf(run), records: claim.Store, dir: claim.InputsDir(), settings: w.settings}
	if why, err := f.fetch(ctx, run.TaskState.Inputs.Subtasks, &w.req); err != nil {
		return w.refuse(why, err)
	}
	return nil
}

// fetch completes a request. why says what could not be done.
func (f *fetcher) fetch(ctx context.Context, joined []string, req *shared.Request) (why string, err error) {
	// The first list is the task's own.
	files, subtasks := make([][]client.Attachment, 1+len(joined)), make([]shared.SubtaskResult, len(joined))
	err = forEach(ctx, len(joined), func(ctx context.Context, i int) (err error) {
		subtasks[i], files[1+i], err = f.subtask(ctx, f.task.Other(joined[i]))
		return err
	})
	if err != nil {
		return "its sub-tasks' results could not be fetched", err
	}
	var inputs [][]shared.Input
	if files[0], err = f.list(ctx, f.task); err == nil {
		inputs, err = f.downloadAll(ctx, files)
	}
	if err != nil {
		return "its input files could not be fetched", err
	}
	for i := range subtasks {
		subtasks[i].Inputs = inputs[1+i]
	}
	req.Inputs, req.Subtasks = inputs[0], subtasks
	return "", nil
}

func forEach(ctx context.Context, count int, work func(ctx context.Context, i int) error) error {
	const callsAtOnce = 4
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(callsAtOnce)
	for i := 0; i < count && working.Err() == nil; i++ {
		group.Go(func() error { return work(working, i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func (f *fetcher) subtask(
	ctx context.Context, task client.Task,
) (result shared.SubtaskResult, files []client.Attachment, err error) {
	var details client.Details
	var last store.SubtaskResult
	err = read(ctx, 0, func(ctx context.Context) (err error) {
		if details, err = task.Read(ctx); err == nil {
			last, err = resultOf(ctx, task, f.records, details.Summary)
		}
		return err
	})
	if client.StatusOf(err) == http.StatusNotFound && details.Status == "" {
		return shared.SubtaskResult{ID: task.ID, Status: string(client.Cancelled), ErrorMessage: "It was deleted."}, nil, nil
	}
	if err != nil && !errors.Is(err, errStillRunning) {
		return result, nil, err
	}
	result = shared.SubtaskResult{
		ID:         task.ID,
		Title:      details.Title,
		Status:     string(details.Status),
		Summary:    last.Summary,
		ResultJSON: last.ResultJSON,
	}
	_, result.Params, _ = client.SplitParams(details.Description) // The sub-task has failed for that.
	if details.Status != client.Done {
		result.ErrorMessage = last.ErrorMessage
	}
	if !client.HasEnded(details.Status) {
		result.Status = "failed"
	}
	if f.resultBytes.Add(int64(len(result.Params)+len(result.Summary)+len(result.ResultJSON))) > shared.MaxRequestBytes {
		return result, nil, errors.New("together they are over the limit of 32 MiB; have the sub-tasks attach files")
	}
	if files, err = f.list(ctx, task); err != nil || details.Status != client.Done {
		return result, files, err
	}
	// One that was made for a person has no run.
	if isAgents := details.AssigneeAgentID != "" || last.Ending != ""; isAgents && !last.HasSucceeded() {
		result.Status, result.Summary, result.ResultJSON = "skipped", "", nil
		return result, slices.DeleteFunc(files, func(file client.Attachment) bool { return file.CreatedByAgentID != "" }), nil
	}
	files, err = f.withLeftOut(files, details.Identifier, last.ResultJSON)
	return result, files, err
}

// withLeftOut adds the empty files that a sub-task could not attach. For any other that the join takes, it fails.
func (f *fetcher) withLeftOut(
	files []client.Attachment, subtask string, resultJSON []byte,
) ([]client.Attachment, error) {
	var leftOut []shared.LeftOutFile
	_ = json.Unmarshal([]byte(gjson.GetBytes(resultJSON, shared.FilesLeftOutKey).Raw), &leftOut) // Most results have none.
	for _, missing := range leftOut {
		isReplaced := slices.ContainsFunc(files, func(file client.Attachment) bool {
			return file.OriginalFilename == missing.Name && file.CreatedByAgentID == ""
		})
		switch {
		case f.settings.Inputs == nil, isReplaced, missing.Name != "" && !f.settings.TakesInput(missing.Name):
		case missing.IsEmpty:
			files = append(files, client.Attachment{OriginalFilename: missing.Name})
		default:
			return nil, fmt.Errorf(
				"%s could not attach %.200s, which inputs takes; its page says why. Run that sub-task again, or attach the file to it",
				subtask,
				cmp.Or(missing.Name, "some files"),
			)
		}
	}
	return files, nil
}

// list returns a task's matching files, newest first. A file that an agent has attached again is there once.
func (f *fetcher) list(ctx context.Context, task client.Task) (files []client.Attachment, err error) {
	if f.settings.Inputs == nil {
		return nil, nil
	}
	err = read(ctx, 0, func(ctx context.Context) (err error) {
		files, err = task.Attachments(ctx)
		return err
	})
	slices.SortStableFunc(files, func(a, b client.Attachment) int { return b.CreatedAt.Compare(a.CreatedAt) })
	seen := map[[2]string]bool{}
	return slices.DeleteFunc(files, func(file client.Attachment) bool {
		key := [2]string{file.OriginalFilename, file.CreatedByAgentID}
		isReplaced := seen[key]
		seen[key] = file.CreatedByAgentID != ""
		return isReplaced || !f.settings.TakesInput(file.OriginalFilename)
	}), err
}

// downloadAll returns where each list's files are. A path has nothing of its file's name in it.
func (f *fetcher) downloadAll(ctx context.Context, lists [][]client.Attachment) ([][]shared.Input, error) {
	path := func(index int) string { return filepath.Join(f.dir, strconv.Itoa(index)) }
	inputs := make([][]shared.Input, len(lists))
	var all []client.Attachment
	var total int64
	for i, list := range lists {
		for _, file := range list {
			inputs[i] = append(inputs[i], shared.Input{Name: file.OriginalFilename, Path: path(len(all))})
			all, total = append(all, file), total+file.ByteSize
		}
	}
	if total > shared.MaxInputBytes || len(all) > shared.MaxInputFiles {
		return nil, fmt.Errorf("they are %d files of %d MiB, and a run may have %d of 2 GiB together; narrow inputs",
			len(all), total>>20, shared.MaxInputFiles)
	}
	return inputs, forEach(ctx, len(all), func(ctx context.Context, i int) error {
		err := read(ctx, client.TimeToUpload(all[i].ByteSize), func(ctx context.Context) error {
			to, err := os.OpenFile(path(i), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
			if err != nil {
				return err
			}
			if all[i].ID == "" { // It is empty, and Paperclip takes no such file.
				return to.Close()
			}
			return errors.Join(f.task.Download(ctx, to, all[i]), to.Close())
		})
		if err != nil {
			return fmt.Errorf("%.200q: %w", all[i].OriginalFilename, err)
		}
		return nil
	})
}
