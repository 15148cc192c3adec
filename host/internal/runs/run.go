// Package runs is the list of runs: those of this host, those of the other hosts of an adapters directory, and recent ones.
// It keeps these in the directory's runs/, which only its owner can enter:
//
//	HOST.sock          each live host answers there
//	journal.jsonl      a line for each change of a run, and journal.old.jsonl before it
//
// Its subdirectories belong to the task layer.
//
// Nothing here can fail a run or hold one up.
package runs

import (
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// The states of a run.
const (
	Waiting    = "waiting"
	Running    = "running"
	Stopping   = "stopping"
	Delivering = "delivering"
	Ended      = "ended"
	Lost       = "lost"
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
