package task

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

type object = map[string]any

// settle carries out what a result asks of its task. It returns a step that has to wait until the run has ended, or nil.
func (r *run) settle(ctx context.Context, result shared.Result) (handOver func(context.Context) error) {
	waits := result.Question != nil || len(result.Subtasks) > 0
	switch {
	case result.ErrorCode != "":
		if waits || result.TaskStatus != "" {
			r.warn("The run failed, so its question, subtasks and taskStatus are not acted on.")
		}
	case waits:
		if result.TaskStatus == shared.TaskDone {
			r.warn("Ignoring taskStatus done: the task waits for its question or subtasks.")
		}
		r.wait(ctx, result)
	case result.TaskStatus == shared.TaskDone:
		return r.close(ctx, "taskStatus", true)
	case result.TaskStatus != "":
		if err := r.setStatus(ctx, result); err != nil {
			r.failed("Could not set the task's status to %s: %v.", result.TaskStatus, err)
		}
	case r.settings.closeOnSuccess && r.wake.taskID != "":
		return r.close(ctx, "closeIssueOnSuccess", false)
	}
	return nil
}

// wait asks the question and creates the sub-tasks, and leaves the task in the status that waits for them.
func (r *run) wait(ctx context.Context, result shared.Result) {
	var status shared.TaskStatus
	if result.Question != nil {
		if err := r.ask(ctx, result.Question); err != nil {
			r.failed("Could not ask the question: %v.", err)
		} else {
			status = shared.TaskInReview
		}
	}
	for _, subtask := range result.Subtasks {
		child := struct {
			shared.Subtask
			Status string `json:"status"`
			Blocks bool   `json:"blockParentUntilDone"`
		}{subtask, "todo", true}
		if _, err := r.call(ctx, http.MethodPost, child, "children"); err != nil {
			r.failed("Could not create the sub-task %.100q: %v.", subtask.Title, err)
		} else {
			status = shared.TaskBlocked
		}
	}
	if status == "" {
		return
	}
	// Paperclip refuses to wait for what has ended already, and has then queued the wake.
	if err := r.patch(ctx, object{"status": status}); err != nil && api.StatusOf(err) != http.StatusUnprocessableEntity {
		r.failed("Could not set the task's status to %s: %v.", status, err)
	}
}

func (r *run) ask(ctx context.Context, document json.RawMessage) error {
	question, err := shared.ParseQuestion(document)
	if err != nil {
		return err
	}
	var options []object
	for _, choice := range question.Choices {
		options = append(options, object{"id": choice.Key, "label": choice.Label})
	}
	return r.interact(ctx, "ask_user_questions", "wake_assignee", object{"version": 1, "questions": []object{
		{"id": "question", "prompt": question.Prompt, "selectionMode": "single", "required": true, "allowOther": false, "options": options},
	}})
}

func (r *run) interact(ctx context.Context, kind, continuation string, payload object) error {
	payload["supersedeOnUserComment"] = false // Or any comment would withdraw it.
	_, err := r.call(ctx, http.MethodPost, object{
		"kind": kind, "continuationPolicy": continuation, "payload": payload, "idempotencyKey": kind + ":" + r.req.RunID,
	}, "interactions")
	return err
}

func (r *run) patch(ctx context.Context, fields object) error {
	_, err := r.call(ctx, http.MethodPatch, fields)
	return err
}

// setStatus sets in_review or blocked. Paperclip takes either from an agent only with something to wait for, so a task
// that has nothing gets a request for a person's confirmation.
func (r *run) setStatus(ctx context.Context, result shared.Result) error {
	prompt, known := map[shared.TaskStatus]string{
		shared.TaskInReview: "Please review this run's result.", shared.TaskBlocked: "This task is blocked. Confirm when it can go on.",
	}[result.TaskStatus]
	if !known {
		return errors.New("it must be done, in_review or blocked")
	}
	err := r.patch(ctx, object{"status": result.TaskStatus})
	if api.StatusOf(err) != http.StatusUnprocessableEntity {
		return err
	}
	continuation := "none"
	if result.TaskStatus == shared.TaskBlocked {
		continuation = "wake_assignee_on_accept"
	}
	if err := r.interact(ctx, "request_confirmation", continuation, object{"version": 1, "prompt": prompt}); err != nil {
		return err
	}
	return r.patch(ctx, object{"status": result.TaskStatus})
}
