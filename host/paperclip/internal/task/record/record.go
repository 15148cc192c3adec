// Package record stores what Paperclip cannot tell: what each task is owed, and each run until it is delivered.
//
//	tasks/KEY.json            a Standing
//	tasks/KEY.lock            locked by whoever runs or delivers for the task
//	deliveries/KEY/run.json   a Run, with its attachments beside it
//	outcomes/TASK.json        an Outcome
//	sets/RUN.json             a Set
//	kept/RUN/                 attachments that Paperclip did not take
//
// KEY is the ids of the agent and the task. Each JSON file has a version, is replaced in one step, and is synced.
package record

import (
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// State is how the last run of a task ended. It is empty before the first.
type State string

// The states.
const (
	// Open is a success that left the task as it was.
	Open    State = "open"
	Done    State = "done"
	Waiting State = "waiting"
	// Retry is a failure that is to be tried again.
	Retry  State = "retry"
	Failed State = "failed"
	// Unstarted is a failure before the command began, and Interrupted a run that was cancelled or lost.
	Unstarted   State = "unstarted"
	Interrupted State = "interrupted"
)

// IsFailure reports whether the last run's work is still to be done.
func (s State) IsFailure() bool {
	return s == Retry || s == Failed || s == Unstarted || s == Interrupted
}

// Standing is what is known of a task between its runs.
type Standing struct {
	State State `json:"state,omitempty"`
	// Mark is where the task's history stood when the last run began.
	Mark time.Time `json:"mark,omitzero"`
	// Inputs are the last run's, which a retry gets again.
	Inputs Inputs `json:"inputs,omitzero"`
	// Cause is the last run's error message.
	Cause string `json:"cause,omitempty"`
	// Retries and Rounds count the retries and the sets of sub-tasks since a person's word.
	Retries int       `json:"retries,omitempty"`
	Rounds  int       `json:"rounds,omitempty"`
	RetryAt time.Time `json:"retryAt,omitzero"`

	// Asked and Subtasks are what the task waits for.
	Asked    Asked    `json:"asked,omitzero"`
	Subtasks []string `json:"subtasks,omitempty"`
	// Continues is true when the sub-tasks are joined however they end.
	Continues bool `json:"continues,omitempty"`
	// Parked is the status that the task is to get, if a run has left it in the backlog on the way there.
	Parked issue.Status `json:"parked,omitempty"`
}

// Inputs tell a command why it runs.
type Inputs struct {
	Reason  string        `json:"reason,omitempty"`
	Attempt int           `json:"attempt,omitempty"`
	Answer  shared.Answer `json:"answer,omitzero"`
	// Interaction is the id of what Answer replies to, and About the status that it was to confirm.
	Interaction string       `json:"interaction,omitempty"`
	About       issue.Status `json:"about,omitempty"`
	// Subtasks are those that the run joins.
	Subtasks []string `json:"subtasks,omitempty"`
}

// Asked is an interaction. About is the status that it is to confirm, or empty for a question.
type Asked struct {
	ID    string       `json:"id,omitempty"`
	About issue.Status `json:"about,omitempty"`
}

// Run is one wake, with all that another host needs to finish its delivery.
type Run struct {
	ID        string       `json:"id"`
	Agent     shared.Agent `json:"agent"`
	TaskID    string       `json:"taskId,omitempty"`
	ProjectID string       `json:"projectId,omitempty"`
	APIURL    string       `json:"apiUrl"`
	Token     string       `json:"token"`

	CloseOnSuccess *bool `json:"closeOnSuccess,omitempty"`
	SafeToRepeat   bool  `json:"safeToRepeat,omitempty"`
	Survives       bool  `json:"survives,omitempty"`
	// IsLastTry is true when Paperclip would not retry a failure.
	IsLastTry bool `json:"isLastTry,omitempty"`
	// IsSubtask is true when a run made the task, so that a join may want its result.
	IsSubtask bool `json:"isSubtask,omitempty"`
	// HasState is true when the run may have staged a state.
	HasState bool `json:"hasState,omitempty"`

	// Standing is the task's, with this run's inputs.
	Standing Standing `json:"standing"`
	// Mark is where the task's history stood at the wake.
	Mark time.Time `json:"mark,omitzero"`
	// Skip is set for a wake that runs nothing.
	Skip *Skip `json:"skip,omitempty"`

	// Result is nil while the command runs.
	Result *shared.Result `json:"result,omitempty"`
	Files  []File         `json:"files,omitempty"`
	// Late is true once Paperclip is known not to record the result.
	Late bool `json:"late,omitempty"`

	// View is nil until the delivery has looked at the task.
	View *issue.View `json:"view,omitempty"`
	// Made has the ids of what steps have created, by their keys.
	Made map[string]string `json:"made,omitempty"`
	// SpentBefore is the ledger's total before the bill was first sent.
	SpentBefore *int64 `json:"spentBefore,omitempty"`
	// Notes are sentences for the task's page.
	Notes []string `json:"notes,omitempty"`
}

// Skip says what a wake that runs nothing does with its task.
type Skip struct {
	// Status is the one to put back, or empty.
	Status issue.Status `json:"status,omitempty"`
	// Settles is true when the wake ends the wait for an interaction, so that Status is a new one.
	Settles bool `json:"settles,omitempty"`
	// RemindAt, unless zero, is when Paperclip is to wake the agent again.
	RemindAt time.Time `json:"remindAt,omitzero"`
	// SawAllEnded is true when the wake found none of the task's sub-tasks open.
	SawAllEnded bool `json:"sawAllEnded,omitempty"`
}

// File is an attachment that waits on disk.
type File struct {
	Name        string `json:"name"`
	ContentType string `json:"contentType"`
	Size        int64  `json:"size"`
	SHA256      string `json:"sha256"`
}
