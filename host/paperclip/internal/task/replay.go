package task

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// Replay gives a request all that a task's last run got from Paperclip and from the agent's state. It writes only to
// dir, which gets the input files. The request's config says which of those the run takes.
func Replay(
	ctx context.Context,
	task client.Task,
	details client.Details,
	records store.Store,
	dir string,
	req *shared.Request,
) error {
	settings, _ := agentconfig.ReadTask(req.Config) // The adapter says what is wrong with it.
	state, err := records.TaskStateOf(task.AgentID, task.ID)
	if err != nil {
		return err
	}
	state = cmp.Or(state, &store.TaskState{})
	description, _, _ := client.SplitParams(details.Description) // fetchParams says what is wrong.
	req.Context, _ = json.Marshal(map[string]any{
		"taskId": task.ID, "issueId": task.ID, "wakeReason": cmp.Or(state.Inputs.Reason, "issue_assigned"),
		"paperclipIssue": map[string]string{
			"id":          task.ID,
			"identifier":  details.Identifier,
			"title":       details.Title,
			"description": description,
			"workMode":    details.WorkMode,
		},
	})
	if err := addComments(ctx, task, state, req); err != nil {
		return err
	}
	req.Context = client.Unescape(req.Context)
	req.Answer, req.Attempt = state.Inputs.Answer, max(state.Inputs.Attempt, 1)
	if req.Params, err = fetchParams(ctx, &lazyDetails{task, details}); err != nil {
		return err
	}
	f := fetcher{task: task, records: records, dir: dir, settings: settings}
	if why, err := f.fetch(ctx, state.Inputs.Subtasks, req); err != nil {
		return fmt.Errorf("%s: %w", why, err)
	}
	if settings.HasState {
		req.State, _, err = stateFor(adapterdir.AgentState{Dir: records.Dir, ID: task.AgentID}, task.ID, state)
	}
	return err
}
