// Package runs is the list of runs: those of this host, those of the other hosts of an adapters directory, and recent
// ones. It keeps these in the directory's runs/, which only its owner can enter:
//
//	HOST.sock          each live host answers there
//	journal.jsonl      a line for each change of a run, and journal.old.jsonl before it
//	agents.json        when each agent last succeeded and failed, in the runs that the journal no longer has
//
// Its subdirectories belong to the task layer.
//
// Nothing here can fail a run or hold one up.
package runs

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// The states of a run.
const (
	Waiting      = "waiting"
	Running      = "running"
	Disconnected = "disconnected"
	Stopping     = "stopping"
	Delivering   = "delivering"
	Ended        = "ended"
	Lost         = "lost"
)

// The states of a delivery.
const (
	Pending   = "pending"
	Delivered = "delivered"
	Failed    = "failed"
)

// Run is a host.Run. Its JSON form is stored in the journal.
type Run struct {
	ID          string `json:"id"`
	AdapterType string `json:"adapterType"`
	State       string `json:"state"`
	AgentID     string `json:"agentId,omitempty"`
	AgentName   string `json:"agentName,omitempty"`
	TaskID      string `json:"taskId,omitempty"`
	Task        string `json:"task,omitempty"`
	Command     string `json:"command,omitempty"`
	HostPID     int    `json:"hostPid"`
	PID         int    `json:"pid,omitempty"`

	StartedAt   time.Time `json:"startedAt"`
	EndedAt     time.Time `json:"endedAt,omitzero"`
	CPUSec      float64   `json:"cpuSec"`
	MemoryBytes int64     `json:"memoryBytes"`
	Progress    string    `json:"progress,omitempty"`

	ExitCode     *int             `json:"exitCode,omitempty"`
	ErrorCode    shared.ErrorCode `json:"errorCode,omitempty"`
	ErrorMessage string           `json:"errorMessage,omitempty"`

	Delivery      string `json:"delivery,omitempty"`
	DeliveryError string `json:"deliveryError,omitempty"`
}

// record is a run as hosts tell each other, and as the journal has it.
type record struct {
	Version int `json:"v"`
	// Host and Number identify the run, whose ID its caller may have used twice.
	Host   string `json:"host"`
	Number int    `json:"number"`
	Run
	// Output is the end of a finished run's, after Skipped bytes.
	Output  []chunk `json:"output,omitempty"`
	Skipped int64   `json:"skipped,omitempty"`
	// Replaces is a dead host's record of the same run.
	Replaces *key `json:"replaces,omitempty"`
}

// formatVersion is that of a record, and of a request to a host.
const formatVersion = 1

type key struct {
	Host   string `json:"host"`
	Number int    `json:"number"`
}

func (r record) key() key { return key{r.Host, r.Number} }

// shorten bounds a text of the run's, and so the journal's lines.
func shorten(text string) string {
	const maxBytes = 500
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}

// Entry is one run of this host.
type Entry struct {
	registry *Registry

	mu sync.Mutex
	record
	spawned shared.Spawned
	output  output
	stop    func(kill bool)
	// holds counts the run itself and its ticket. The entry is listed until both are done.
	holds      int
	isFollowed bool
	// changed, unless nil, is closed at the next output or change of state.
	changed chan struct{}
}

// Note takes an event of the run.
func (e *Entry) Note(event shared.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case event.Invocation != nil:
		const mostArgs = 64
		words := append([]string{event.Invocation.Command},
			event.Invocation.Args[:min(len(event.Invocation.Args), mostArgs)]...)
		e.Command = shorten(strings.Join(words, " "))
		if e.State == Waiting || e.State == Disconnected {
			e.State = Running
		}
		e.registry.journal.add(e.record)
	case event.Spawned != nil:
		e.spawned, e.PID = *event.Spawned, event.Spawned.PID
	case event.Link == shared.LinkDown && (e.State == Waiting || e.State == Running):
		e.State = Disconnected
	case event.Link == shared.LinkUp && e.State == Disconnected:
		if e.State = Running; e.Command == "" {
			e.State = Waiting
		}
	case event.Progress != "":
		e.Progress = shorten(event.Progress)
	default:
		e.output.add(false, event.Stdout)
		e.output.add(true, event.Stderr)
		e.announce()
	}
}

// Spawned returns the command, if it has started.
func (e *Entry) Spawned() shared.Spawned {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.spawned
}

// Tails returns at most so many bytes of the end of each stream, as the members of a result's resultJson.
func (e *Entry) Tails(most int) map[string]any {
	e.mu.Lock()
	defer e.mu.Unlock()
	members := map[string]any{}
	for name, s := range map[string]stream{"stdout": e.output.stdout, "stderr": e.output.stderr} {
		data, cut := s.last(most)
		members[name] = strings.ToValidUTF8(string(data), "\uFFFD")
		if cut {
			members[name+"Truncated"] = true
		}
	}
	return members
}

// End takes the run's result.
func (e *Entry) End(result shared.Result) {
	e.mu.Lock()
	e.State, e.EndedAt, e.Progress = Ended, time.Now().UTC(), ""
	e.CPUSec, e.MemoryBytes = result.CPU.Seconds(), result.PeakMemoryBytes
	e.ErrorCode, e.ErrorMessage = shared.ErrorCode(shorten(string(result.ErrorCode))), shorten(result.ErrorMessage)
	if result.ExitCode != nil {
		e.ExitCode = new(*result.ExitCode)
	}
	if e.isFollowed {
		e.State = Delivering
	}
	run := e.Run
	e.mu.Unlock()
	e.release()
	if logger := e.registry.logger; logger.IsInfo() {
		logger.Info("run ended", "run", run.ID, "type", run.AdapterType, "agent", run.AgentID, "task", run.TaskID, "outcome",
			cmp.Or(string(run.ErrorCode), "succeeded"), "durationSec", run.EndedAt.Sub(run.StartedAt).Seconds(), "cpuSec",
			run.CPUSec, "peakMemoryBytes", run.MemoryBytes, "version", result.AdapterVersion)
	}
}

func (e *Entry) release() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.save()
	e.holds--
	if e.holds == 0 {
		e.registry.mu.Lock()
		defer e.registry.mu.Unlock()
		delete(e.registry.entries, e.Number)
	}
}

// save writes a change to the journal, and tells those who wait for one.
func (e *Entry) save() {
	saved := e.record
	if !e.EndedAt.IsZero() {
		kept := journalledOutputBytes
		if e.Delivery != "" { // Paperclip's log lacks it.
			kept = keptOutputBytes
		}
		saved.Output, saved.Skipped = e.output.since(0, int64(kept))
	}
	e.registry.journal.add(saved)
	e.announce()
}

func (e *Entry) announce() {
	if e.changed != nil {
		close(e.changed)
		e.changed = nil
	}
}

func (e *Entry) nextChange() <-chan struct{} {
	if e.changed == nil {
		e.changed = make(chan struct{})
	}
	return e.changed
}

// follow passes on the output that is kept. With wait, it goes on until the run has ended.
func (e *Entry) follow(ctx context.Context, wait bool, send func(reply) error) error {
	count := func(change int) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.output.followers += change
	}
	count(1)
	defer count(-1)
	for position := int64(0); ; {
		e.mu.Lock()
		chunks, skipped := e.output.since(position, math.MaxInt64)
		next := e.output.total
		ended, changed := !e.EndedAt.IsZero(), e.nextChange()
		e.mu.Unlock()
		if err := send(reply{Output: chunks, Skipped: skipped}); err != nil || ended || !wait {
			return err
		}
		select {
		case <-changed:
			position = next
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// halt stops the run, or gives up its delivery, and returns it once that has happened.
func (e *Entry) halt(ctx context.Context, kill bool) (record, error) {
	e.mu.Lock()
	stop, wasDelivering := e.stop, e.State == Delivering
	if e.EndedAt.IsZero() {
		e.State = Stopping
	}
	e.mu.Unlock()
	stop(kill)
	for {
		e.mu.Lock()
		now, changed := e.record, e.nextChange()
		e.mu.Unlock()
		if now.State == Ended || now.State == Delivering && !wasDelivering {
			return now, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return now, ctx.Err()
		}
	}
}
