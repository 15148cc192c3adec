package shared

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	// AssigneeAgentID may be empty, which leaves the sub-task for a person to assign.
	AssigneeAgentID string `json:"assigneeAgentId,omitempty"`
}

// TaskStatus is the state in which a run leaves its task.
type TaskStatus string

// The statuses that a run can ask for.
const (
	TaskDone     TaskStatus = "done"
	TaskInReview TaskStatus = "in_review"
	TaskBlocked  TaskStatus = "blocked"
)

// Question is the form of Result.Question in which a person can be asked.
type Question struct {
	Prompt  string   `json:"prompt"`
	Choices []Choice `json:"choices"`
}

// Choice is one answer to a Question. The next run gets the chosen Key.
type Choice struct {
	Key   string `json:"key"`
	Label string `json:"label"`
}

// Answer is what a person replied to the previous run's Question. The zero value is none.
type Answer struct {
	Key string
	// Text is the reply as prose, if there is more to it than the key.
	Text string
}

// ParseQuestion reads a Result.Question, or says why it cannot be asked. A choice without a label shows its key.
func ParseQuestion(document json.RawMessage) (Question, error) {
	var q Question
	if json.Unmarshal(document, &q) != nil || strings.TrimSpace(q.Prompt) == "" || len(q.Choices) == 0 {
		return Question{}, errors.New(`it must be like {"prompt": "Overwrite?", "choices": [{"key": "yes", "label": "Yes"}]}`)
	}
	var keys []string
	for i, choice := range q.Choices {
		if choice.Key == "" || choice.Key != strings.TrimSpace(choice.Key) || slices.Contains(keys, choice.Key) {
			return Question{}, fmt.Errorf("choice %d needs a key of its own, without spaces around it", i+1)
		}
		if keys = append(keys, choice.Key); strings.TrimSpace(choice.Label) == "" {
			q.Choices[i].Label = choice.Key
		}
	}
	return q, nil
}
