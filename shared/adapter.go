// Package shared defines the contract between a host and an adapter: the Adapter interface and the plain values that
// cross it. It needs only the standard library; package transport carries it between processes.
package shared

import (
	"context"
	"time"
)

// An Adapter runs agent tasks of one type. Its methods may be called concurrently.
type Adapter interface {
	// Describe says what the adapter is. The answer does not change while the adapter lives. Each field has a label, and
	// a mention in ConfigDoc.
	Describe(ctx context.Context) (Description, error)

	// TestEnvironment reports whether Execute could start the request. It runs nothing and changes nothing.
	TestEnvironment(ctx context.Context, req Request) (Report, error)

	// Execute does one run, and blocks until the run is over and sink has taken every event.
	//
	// Cancelling ctx asks the run to stop: its last output and its result still arrive. A run that fails is a Result
	// with an ErrorCode. An error means a bad call or an unknown outcome. No run is ever repeated.
	//
	// One Invocation comes before any other event but warnings. A config that is not valid, or no JSON object, gets a
	// Refusal with CodeInvalidConfig; a ctx that has ended already gets one with CodeCancelled. sink may be nil, and one
	// that blocks holds up no other run. Package adaptertest checks all this.
	Execute(ctx context.Context, req Request, sink Sink) (Result, error)
}

// A Sink takes a run's events in order, one call at a time. While it blocks, the run's output waits and its clocks do
// not. A nil Sink discards the events.
type Sink func(Event)

// Send passes the event on, unless the sink is nil.
func (s Sink) Send(event Event) {
	if s != nil {
		s(event)
	}
}

// Event is one thing that happened in a run. At most one field is set: ignore an event that has none that you know.
type Event struct {
	// Invocation comes once, before the work starts.
	Invocation *Invocation
	// Spawned comes once, if the work is a process.
	Spawned *Spawned
	// Stdout and Stderr are bytes, cut anywhere. They are valid only until the sink returns.
	Stdout []byte
	Stderr []byte
	// Warning is a sentence for a person, about something that did not fail the run.
	Warning string
	// Progress is one line that says how far the work is. Each replaces the one before.
	Progress string
	// Attachment is a file for the task. Its Data is valid only until the sink returns.
	Attachment *Attachment
	// Link comes when the link to work on another machine goes down, and when it is up again.
	Link LinkState
}

// LinkState says whether an adapter can reach its work on another machine.
type LinkState string

// The states of a link.
const (
	LinkDown LinkState = "down"
	LinkUp   LinkState = "up"
)

// Invocation is what is about to run, with secrets masked.
type Invocation struct {
	Command string   `json:"command"`
	Args    []string `json:"commandArgs"`
	Cwd     string   `json:"cwd"`
	// Env holds the variables set for this run, without the inherited ones. Long values are cut.
	Env map[string]string `json:"env"`
}

// Spawned identifies the process of a run.
type Spawned struct {
	PID int `json:"pid"`
	// Group is its process group, or 0 where there are none.
	Group     int       `json:"processGroupId"`
	StartedAt time.Time `json:"startedAt"`

	// Supervisor, unless 0, is a process that stops the work if the plugin dies, and then exits. That takes at most
	// StopTimeout. A host waits for it before it reports the run as lost.
	Supervisor  int           `json:"-"`
	StopTimeout time.Duration `json:"-"`
}

// Report is the outcome of an environment test.
type Report struct {
	Checks []Check `json:"checks"`
}

// Check is one finding of an environment test.
type Check struct {
	// Code is a stable name, such as "process_cwd_valid".
	Code    string `json:"code"`
	Level   Level  `json:"level"`
	Message string `json:"message"`
	// Hint says what to do about it.
	Hint string `json:"hint,omitempty"`
}

// Level is how much a Check matters.
type Level string

// The levels. A request with an error would not start.
const (
	LevelInfo  Level = "info"
	LevelWarn  Level = "warn"
	LevelError Level = "error"
)

// Status sums the report up as "pass", "warn" or "fail".
func (r Report) Status() string {
	status := "pass"
	for _, check := range r.Checks {
		if check.Level == LevelError {
			return "fail"
		}
		if check.Level == LevelWarn {
			status = "warn"
		}
	}
	return status
}

// Report turns a refusal into the environment test that predicts it.
func (r Result) Report() Report {
	return Report{Checks: []Check{{Code: string(r.ErrorCode), Level: LevelError, Message: r.ErrorMessage}}}
}
