package record

import (
	"encoding/json"
	"net/url"
	"slices"

	"github.com/tidwall/gjson"
)

// Outcome is the result of a sub-task's last run. Paperclip wakes the parent before it has recorded that, never records
// one that outlived a restart, and serves a large one without its own keys.
type Outcome struct {
	AgentID      string          `json:"agentId"`
	State        State           `json:"state"`
	Summary      string          `json:"summary,omitempty"`
	ResultJSON   json.RawMessage `json:"resultJson,omitempty"`
	ErrorMessage string          `json:"errorMessage,omitempty"`
}

func (s Store) outcomePath(taskID string) string {
	return s.path("outcomes", url.QueryEscape(taskID)+".json")
}

// KeepOutcome stores a run's for the task's parent.
func (c *Claim) KeepOutcome(run *Run, state State) error {
	result := run.Result
	return write(c.store.outcomePath(run.TaskID), &Outcome{run.Agent.ID, state, result.Summary, WithoutOutput(result.ResultJSON), result.ErrorMessage})
}

// Outcome returns nil for a task that has not run under this adapters directory.
func (c *Claim) Outcome(taskID string) (*Outcome, error) {
	return read[Outcome](c.store.outcomePath(taskID))
}

// StandingOf returns another task's, or nil.
func (c *Claim) StandingOf(agentID, taskID string) (*Standing, error) {
	return read[Standing](c.store.path("tasks", Key(agentID, taskID)+".json"))
}

// WithoutOutput takes from a resultJson what repeats the run's log and its summary.
func WithoutOutput(details []byte) json.RawMessage {
	kept := map[string]json.RawMessage{}
	for key, value := range gjson.ParseBytes(details).Map() {
		if !slices.Contains([]string{"stdout", "stderr", "stdoutTruncated", "stderrTruncated", "finalResponse"}, key) {
			kept[key] = json.RawMessage(value.Raw)
		}
	}
	encoded, _ := json.Marshal(kept) // What is not JSON counts as none.
	return encoded
}
