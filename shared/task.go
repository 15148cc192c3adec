package shared

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
)

// MaxAttachmentBytes is the most that one Attachment may hold.
const MaxAttachmentBytes = 10 << 20

// Attachment is a file for the run's task.
type Attachment struct {
	Name        string `json:"name"`
	ContentType string `json:"contentType"`
	Data        []byte `json:"-"`
}

// Subtask is work that the run's task is to wait for.
type Subtask struct {
	Title       string `json:"title"`
	Description string `json:"description,omitempty"`
	// AssigneeAgentID is an agent's id, and Assignee its name. With neither, the sub-task is for a person to assign.
	AssigneeAgentID string `json:"assigneeAgentId,omitempty"`
	Assignee        string `json:"assignee,omitempty"`
	// Params is a JSON object. The sub-task's runs get it as the "variables" of Request.Params.
	Params json.RawMessage `json:"params,omitempty"`
}

// TaskStatus is the state in which a run leaves its task.
type TaskStatus string

// The statuses that a run can ask for.
const (
	TaskDone     TaskStatus = "done"
	TaskInReview TaskStatus = "in_review"
	TaskBlocked  TaskStatus = "blocked"
)

// Question is the form of Result.Question in which a person can be asked. Without Choices, it asks for text.
type Question struct {
	Prompt  string   `json:"prompt"`
	Choices []Choice `json:"choices"`
}

// Choice is one answer to a Question. The next run gets the chosen Key.
type Choice struct {
	Key   string `json:"key"`
	Label string `json:"label"`
}

// Answer is what a person replied to the previous run's Question or TaskStatus. The zero value is none.
type Answer struct {
	Key string `json:"key,omitempty"`
	// Text is the reply as prose, or the reason for a rejection.
	Text    string  `json:"text,omitempty"`
	Outcome Outcome `json:"outcome,omitempty"`
}

// Outcome is the kind of an Answer.
type Outcome string

// A Question is answered. A request for confirmation is accepted or rejected.
const (
	OutcomeAnswered Outcome = "answered"
	OutcomeAccepted Outcome = "accepted"
	OutcomeRejected Outcome = "rejected"
)

// Paperclip's limits on a question. It counts characters as UTF-16 does.
const maxPrompt, maxKey, maxLabel, maxChoices = 4000, 160, 1000, 129

// A sub-task's parameters must each fit a variable.
const maxSubtasks, maxParams, maxParamsBytes = 500, 256, 100 << 10

func length(text string) int { return len(utf16.Encode([]rune(strings.TrimSpace(text)))) }

// ParseQuestion reads a Result.Question, or says why it cannot be asked. A choice without a label shows its key.
func ParseQuestion(document json.RawMessage) (Question, error) {
	var q Question
	switch {
	case json.Unmarshal(document, &q) != nil || length(q.Prompt) == 0:
		return Question{}, errors.New(`it must be like {"prompt": "Overwrite?", "choices": [{"key": "yes", "label": "Yes"}]}`)
	case length(q.Prompt) > maxPrompt:
		return Question{}, fmt.Errorf("its prompt has %d characters, and Paperclip takes %d", length(q.Prompt), maxPrompt)
	case len(q.Choices) > maxChoices:
		return Question{}, fmt.Errorf("it has %d choices, and Paperclip takes %d", len(q.Choices), maxChoices)
	}
	var keys []string
	for i, choice := range q.Choices {
		switch {
		case choice.Key == "" || choice.Key != strings.TrimSpace(choice.Key) || strings.Contains(choice.Key, "\x00") || slices.Contains(keys, choice.Key):
			return Question{}, fmt.Errorf("choice %d needs a key of its own, without NUL or spaces around it", i+1)
		case length(choice.Key) > maxKey || length(choice.Label) > maxLabel:
			return Question{},
				fmt.Errorf("choice %d is too long: Paperclip takes %d characters for a key and %d for a label", i+1, maxKey,
					maxLabel)
		case length(choice.Label) == 0:
			q.Choices[i].Label = choice.Key
		}
		keys = append(keys, choice.Key)
	}
	return q, nil
}

// CheckTask names the first of Question, Subtasks and TaskStatus that cannot be carried out, and says why.
func (r Result) CheckTask() error {
	if _, err := ParseQuestion(r.Question); r.Question != nil && err != nil {
		return fmt.Errorf("question cannot be asked: %w", err)
	}
	if len(r.Subtasks) > maxSubtasks {
		return fmt.Errorf("subtasks has %d entries, and may have %d", len(r.Subtasks), maxSubtasks)
	}
	for i, subtask := range r.Subtasks {
		if err := subtask.check(); err != nil {
			return fmt.Errorf("subtasks[%d] %w", i, err)
		}
	}
	if !slices.Contains([]OnFailure{"", OnFailureWait, OnFailureContinue}, r.OnSubtaskFailure) {
		return fmt.Errorf("onSubtaskFailure is %.100q, but must be wait or continue", r.OnSubtaskFailure)
	}
	if !slices.Contains([]TaskStatus{"", TaskDone, TaskInReview, TaskBlocked}, r.TaskStatus) {
		return fmt.Errorf("taskStatus is %.100q, but must be done, in_review or blocked", r.TaskStatus)
	}
	return nil
}

func (s Subtask) check() error {
	var params map[string]json.RawMessage
	switch {
	case length(s.Title) == 0:
		return errors.New("has no title")
	case len(s.Params) > maxParamsBytes:
		return errors.New("has over 100 KiB of params; pass a path or an address instead")
	case len(s.Params) > 0 && json.Unmarshal(s.Params, &params) != nil:
		return errors.New(`has params that are not an object such as {"day": "2030-01-08"}`)
	case len(params) > maxParams:
		return fmt.Errorf("has more than %d params", maxParams)
	}
	for name, value := range params {
		var text string
		if json.Unmarshal(value, &text) == nil && strings.Contains(text, "\x00") {
			return fmt.Errorf("has NUL in the parameter %.100q, which no variable can hold", name)
		}
	}
	return nil
}
