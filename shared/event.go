package shared

import "time"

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
}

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
