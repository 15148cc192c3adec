package shared

import "encoding/json"

// MaxStateBytes is the most that Result.State may hold.
const MaxStateBytes = 1 << 20

// What the Inputs of a request and of its sub-tasks may add up to.
const (
	MaxInputBytes = 2 << 30
	MaxInputFiles = 10_000
)

// Input is a file for the run to read.
type Input struct {
	// Name is what the run is to know it by. Package host makes it a plain file name that no other in its list has.
	Name string
	// Path is where it is on the host's machine, until the run has ended.
	Path string
}

// SubtaskResult is how a Subtask ended.
type SubtaskResult struct {
	ID     string          `json:"id"`
	Title  string          `json:"title"`
	Params json.RawMessage `json:"params"`
	// Status is "done", "failed" or "cancelled".
	Status       string          `json:"status"`
	Summary      string          `json:"summary"`
	ResultJSON   json.RawMessage `json:"resultJson"`
	ErrorMessage string          `json:"errorMessage"`
	// Inputs are its attachments.
	Inputs []Input `json:"-"`
}

// OnFailure is what a task does about a sub-task that fails or is cancelled.
type OnFailure string

// A task waits until such a sub-task is done, unless it is to continue.
const (
	OnFailureWait     OnFailure = "wait"
	OnFailureContinue OnFailure = "continue"
)
