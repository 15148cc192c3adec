package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// Ending is how the last run of a task ended. It is empty before the first.
type Ending string

// The endings.
const (
	// Open is a success that left the task as it was.
	Open    Ending = "open"
	Done    Ending = "done"
	Waiting Ending = "waiting"
	// Queued is a run that was due, and waits for the agent's turn.
	Queued Ending = "queued"
	// Retry is a failure that is to be tried again.
	Retry  Ending = "retry"
	Failed Ending = "failed"
	// Unstarted is a failure before the command began, and Interrupted a run that was cancelled or lost.
	Unstarted   Ending = "unstarted"
	Interrupted Ending = "interrupted"
)

// IsFailure reports whether the last run's work is still to be done.
func (s Ending) IsFailure() bool {
	return s == Retry || s == Failed || s == Unstarted || s == Interrupted
}

// TaskState is what is known of a task between its runs.
type TaskState struct {
	LastRun Ending `json:"state,omitempty"`
	// HistoryCursor is where the task's history stood when the last run began.
	HistoryCursor time.Time `json:"mark,omitzero"`
	// Inputs are the last run's, which a retry gets again.
	Inputs Inputs `json:"inputs,omitzero"`
	// CommentCursor is the time of the last comment that a run has been given.
	CommentCursor time.Time `json:"commentCursor,omitzero"`
	// Cause is the last run's error message.
	Cause string `json:"cause,omitempty"`
	// Retries and Rounds count the retries and the sets of sub-tasks since a person's word.
	Retries int       `json:"retries,omitempty"`
	Rounds  int       `json:"rounds,omitempty"`
	RetryAt time.Time `json:"retryAt,omitzero"`

	// WatcherRetries is true when the retry is for the watcher to start, and not for Paperclip.
	WatcherRetries bool `json:"watcherRetries,omitempty"`
	// Asked and Subtasks are what the task waits for.
	Asked    Asked    `json:"asked,omitzero"`
	Subtasks []string `json:"subtasks,omitempty"`
	// Continues is true when the sub-tasks are joined however they end.
	Continues bool `json:"continues,omitempty"`
	// Seen is what the last wake found to tell about the sub-tasks. The watcher wakes the task only for more than that.
	Seen []string `json:"seen,omitempty"`
	// IsStuck is true when the last wake ran nothing, and found that only a person can make the task go on.
	IsStuck bool `json:"isStuck,omitempty"`
	// WasLate is true when Paperclip did not record the last run, and so may hold the task.
	WasLate bool `json:"wasLate,omitempty"`
	// RejoinedAt is the time of the last request to join again that has been acted on.
	RejoinedAt time.Time `json:"rejoinedAt,omitzero"`
	// JoinState is the agent's state as the first join of the last set of sub-tasks got it. A later join gets it again.
	JoinState *[]byte `json:"joinState,omitempty"`
	// IsRevived is true when a person has had the task run although an ancestor is cancelled.
	IsRevived bool `json:"isRevived,omitempty"`
	// DeferredStatus is the status that the task is to get, if a run has left it in the backlog on the way there.
	DeferredStatus client.Status `json:"parked,omitempty"`
	// Delivered is the last run whose delivery has ended.
	Delivered string `json:"delivered,omitempty"`
}

// Inputs tell a command why it runs.
type Inputs struct {
	Reason  string        `json:"reason,omitempty"`
	Attempt int           `json:"attempt,omitempty"`
	Answer  shared.Answer `json:"answer,omitzero"`
	// Interaction is the id of what Answer replies to, and About the status that it was to confirm.
	Interaction string        `json:"interaction,omitempty"`
	About       client.Status `json:"about,omitempty"`
	// CommentsAfter is the time after which the run is given all comments.
	CommentsAfter time.Time `json:"commentsAfter,omitzero"`
	// Subtasks are those that the run joins. Continues is true when they are joined however they end.
	Subtasks  []string `json:"subtasks,omitempty"`
	Continues bool     `json:"continues,omitempty"`
}

// Asked is an interaction. About is the status that it is to confirm, or empty for a question.
type Asked struct {
	ID    string        `json:"id,omitempty"`
	About client.Status `json:"about,omitempty"`
}

// Phase is how far a run of a task is.
type Phase string

// The phases, in order. A run may skip some.
const (
	// Preparing is all that comes before the command: waiting for a turn, and fetching inputs.
	Preparing Phase = "preparing"
	Running   Phase = "running"
	// Delivering is carrying out the result, while Paperclip waits for it.
	Delivering Phase = "delivering"
	// AwaitingToken is the rest of a success whose token has expired. The task's next run delivers it.
	AwaitingToken Phase = "awaiting token"
	// Recording is waiting until Paperclip has recorded the result.
	Recording Phase = "recording"
	// Late is carrying out a result that Paperclip will not record.
	Late Phase = "late"
	// Closing is storing the task's new state.
	Closing   Phase = "closing"
	Delivered Phase = "delivered"
)

// RunRecord is one wake, with all that another host needs to finish its delivery.
type RunRecord struct {
	Phase     Phase        `json:"phase"`
	ID        string       `json:"id"`
	Agent     shared.Agent `json:"agent"`
	TaskID    string       `json:"taskId,omitempty"`
	ProjectID string       `json:"projectId,omitempty"`
	APIURL    string       `json:"apiUrl"`
	Token     string       `json:"token"`

	CloseOnSuccess *bool `json:"closeOnSuccess,omitempty"`
	SafeToRepeat   bool  `json:"safeToRepeat,omitempty"`
	Survives       bool  `json:"survives,omitempty"`
	// Retry is the config's, and ResultAt the time from which its delay counts.
	Retry    *agentconfig.Retry `json:"retry,omitempty"`
	ResultAt time.Time          `json:"resultAt,omitzero"`
	// Title and PublicURL are for an alert.
	Title     string `json:"title,omitempty"`
	PublicURL string `json:"publicUrl,omitempty"`
	// IsLastTry is true when Paperclip would not retry a failure.
	IsLastTry bool `json:"isLastTry,omitempty"`
	// IsLastWithoutHold is true when Paperclip would hold the task if its own next retry failed too.
	IsLastWithoutHold bool `json:"isLastWithoutHold,omitempty"`
	// IsPlanning is true when the task's mode asks only for a plan.
	IsPlanning bool `json:"isPlanning,omitempty"`
	// IsSubtask is true when a run made the task, so that a join may want its result.
	IsSubtask bool `json:"isSubtask,omitempty"`
	// HasState is true when the run may have staged a state.
	HasState bool `json:"hasState,omitempty"`

	// TaskState is the task's, with this run's inputs.
	TaskState TaskState `json:"state"`
	// HistoryCursor is where the task's history stood at the wake.
	HistoryCursor time.Time `json:"mark,omitzero"`
	// LentUntil is the time of the last write that an earlier run's late delivery made with this run's token.
	LentUntil time.Time `json:"lentUntil,omitzero"`
	// Skip is set for a wake that runs nothing.
	Skip *Skip `json:"skip,omitempty"`

	// Result is nil while the command runs.
	Result *shared.Result `json:"result,omitempty"`
	Files  []File         `json:"files,omitempty"`
	// Late is true once Paperclip is known not to record the result.
	Late bool `json:"late,omitempty"`

	// RanAs is the run whose command left the result, if its token expired and a later run delivers it. EndedAt is when,
	// or when the run was cancelled.
	RanAs   string    `json:"ranAs,omitempty"`
	EndedAt time.Time `json:"endedAt,omitzero"`
	// MayHaveClosed is true when the task was sent "done", and Paperclip neither confirmed nor refused that.
	MayHaveClosed bool `json:"mayHaveClosed,omitempty"`
	// View is nil until the delivery has looked at the task.
	View *client.View `json:"view,omitempty"`
	// Made has the ids of what steps have created, by their keys.
	Made map[string]string `json:"made,omitempty"`
	// BilledAt is the time of the run's cost event, by which that is found again. It is set before the event is first
	// sent.
	BilledAt time.Time `json:"billedAt,omitzero"`
	// SpentBefore is the total of the task's tree before release 0.3.0 first sent that event.
	SpentBefore *int64 `json:"spentBefore,omitempty"`
	// Notes are sentences for the task's page.
	Notes []string `json:"notes,omitempty"`
}

// CommandRun returns the id of the run in which the command ran.
func (r *RunRecord) CommandRun() string { return cmp.Or(r.RanAs, r.ID) }

// Skip says what a wake that runs nothing does with its task.
type Skip struct {
	// Status is the one to put back, or empty.
	Status client.Status `json:"status,omitempty"`
	// Settles is true when the wake ends the wait for an interaction, so that Status is a new one.
	Settles bool `json:"settles,omitempty"`
	// RemindAt, unless zero, is when Paperclip is to wake the agent again.
	RemindAt time.Time `json:"remindAt,omitzero"`
	// NeedsPerson is true when the task does not go on by itself. IsNews is true when it was not so, or for another cause,
	// before.
	NeedsPerson bool `json:"needsPerson,omitempty"`
	IsNews      bool `json:"isNews,omitempty"`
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

// SubtaskResult is the result of a sub-task's last run. Paperclip wakes the parent before it has recorded that, never
// records one that outlived a restart, and serves a large one without its own keys.
type SubtaskResult struct {
	AgentID      string          `json:"agentId"`
	Ending       Ending          `json:"state"`
	Summary      string          `json:"summary,omitempty"`
	ResultJSON   json.RawMessage `json:"resultJson,omitempty"`
	ErrorMessage string          `json:"errorMessage,omitempty"`
	// IsUnfinished is true when the run succeeded by asking a question or by making sub-tasks.
	IsUnfinished bool `json:"isUnfinished,omitempty"`
}

// HasSucceeded reports whether a run has done the sub-task's work.
func (r SubtaskResult) HasSucceeded() bool {
	return r.Ending != "" && !r.Ending.IsFailure() && !r.IsUnfinished
}

func (s Store) outcomePath(taskID string) string {
	return s.path("outcomes", url.QueryEscape(taskID)+".json")
}

// KeepResult stores a run's for the task's parent.
func (c *Claim) KeepResult(run *RunRecord, ending Ending) error {
	result := run.Result
	kept := SubtaskResult{
		AgentID: run.Agent.ID, Ending: ending, Summary: result.Summary, ResultJSON: WithoutOutput(result.ResultJSON),
		ErrorMessage: result.ErrorMessage, IsUnfinished: result.Question != nil || len(result.Subtasks) > 0,
	}
	return write(c.Store, c.outcomePath(run.TaskID), &kept)
}

// ResultOf returns nil for a task that has not run under this adapters directory.
func (s Store) ResultOf(taskID string) (*SubtaskResult, error) {
	return read[SubtaskResult](s.outcomePath(taskID))
}

// TaskStateOf returns any task's, or nil.
func (s Store) TaskStateOf(agentID, taskID string) (*TaskState, error) {
	return read[TaskState](s.path("tasks", Key(agentID, taskID)+".json"))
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

// Set is a run's sub-tasks, while they are not all there.
type Set struct {
	// IsAbandoned is true when they never will be.
	IsAbandoned bool `json:"isAbandoned"`
}

func (s Store) setPath(runID string) string { return s.path("sets", url.QueryEscape(runID)+".json") }

// BeginSet holds back the runs of the sub-tasks that a run is about to create.
func (c *Claim) BeginSet(runID string) error { return write(c.Store, c.setPath(runID), &Set{}) }

// EndSet lets them start, or tells them that they will not. A run without a set is left as it is.
func (c *Claim) EndSet(runID string, isWhole bool) error {
	path := c.setPath(runID)
	switch _, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case isWhole:
		return os.Remove(path)
	default:
		return write(c.Store, path, &Set{IsAbandoned: true})
	}
}

// Set returns nil if nothing holds back the sub-tasks of that run.
func (c *Claim) Set(runID string) (*Set, error) { return read[Set](c.setPath(runID)) }

// Watch is a task that waits for its sub-tasks, its turn or a retry, with what is needed to look at it between runs.
type Watch struct {
	Agent  shared.Agent `json:"agent"`
	TaskID string       `json:"taskId"`
	APIURL string       `json:"apiUrl"`
	// RunID and Token are those of the task's last run, which ended at RenewedAt.
	RunID     string    `json:"runId"`
	Token     string    `json:"token"`
	RenewedAt time.Time `json:"renewedAt"`
	// Since is when the wait began.
	Since time.Time `json:"since"`
}

// Watched lists the keys of the tasks that have a Watch.
func (s Store) Watched() (keys []string) {
	entries, _ := os.ReadDir(s.path("watches")) // There may have been none yet.
	for _, entry := range entries {
		if key, isWatch := strings.CutSuffix(entry.Name(), ".json"); isWatch {
			keys = append(keys, key)
		}
	}
	return keys
}

// Watch returns nil for a task that has none.
func (s Store) Watch(key string) (*Watch, error) { return read[Watch](s.path("watches", key+".json")) }

// BeginWatch has the run's task watched, with the run's token.
func (c *Claim) BeginWatch(run *RunRecord) error {
	now := time.Now()
	watch := Watch{
		Agent:     run.Agent,
		TaskID:    run.TaskID,
		APIURL:    run.APIURL,
		RunID:     run.ID,
		Token:     run.Token,
		RenewedAt: now,
		Since:     now,
	}
	if earlier, _ := c.Watch(c.key); earlier != nil { // One that cannot be read is replaced.
		watch.Since = earlier.Since
	}
	return write(c.Store, c.path("watches", c.key+".json"), &watch)
}

// EndWatch does nothing for a task that has none. A watch that it fails to remove ends at its next look.
func (c *Claim) EndWatch() { _ = os.Remove(c.path("watches", c.key+".json")) }

// Turn names the task that was the last to be given an agent's state.
type Turn struct {
	TaskID string `json:"taskId"`
}

func (s Store) turnPath(agentID string) string {
	return s.path("turns", url.QueryEscape(agentID)+".json")
}

// Turn returns the zero value if no task has had one.
func (s Store) Turn(agentID string) (Turn, error) {
	turn, err := read[Turn](s.turnPath(agentID))
	return *cmp.Or(turn, &Turn{}), err
}

// GiveTurn is for whoever has locked the agent's state.
func (s Store) GiveTurn(agentID, taskID string) error {
	return write(s, s.turnPath(agentID), &Turn{taskID})
}
