package host

import (
	"context"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Run is a run of any host of the adapters directory. Its secrets are masked.
type Run struct {
	// ID is the request's RunID, or one that the host made up.
	ID          string `json:"id"`
	AdapterType string `json:"adapterType"`
	// State is "waiting", "running", "stopping", "delivering" or "ended". It is "disconnected" while the link to the run's
	// target is down, and "lost" if its host died first.
	State     string `json:"state"`
	AgentID   string `json:"agentId,omitempty"`
	AgentName string `json:"agentName,omitempty"`
	TaskID    string `json:"taskId,omitempty"`
	// Task is the task's short name, such as ETL-7.
	Task string `json:"task,omitempty"`
	// Command is masked and shortened.
	Command string `json:"command,omitempty"`
	HostPID int    `json:"hostPid"`
	PID     int    `json:"pid,omitempty"`

	StartedAt time.Time `json:"startedAt"`
	EndedAt   time.Time `json:"endedAt,omitzero"`
	// MemoryBytes is what the run has now, or had at its peak once it has ended. Each is 0 when it is not known.
	CPUSec      float64 `json:"cpuSec"`
	MemoryBytes int64   `json:"memoryBytes"`
	Progress    string  `json:"progress,omitempty"`

	ExitCode     *int             `json:"exitCode,omitempty"`
	ErrorCode    shared.ErrorCode `json:"errorCode,omitempty"`
	ErrorMessage string           `json:"errorMessage,omitempty"`

	// Delivery is set for a run that has outlived its Paperclip: "pending", "delivered" or "failed".
	Delivery      string `json:"delivery,omitempty"`
	DeliveryError string `json:"deliveryError,omitempty"`
}

// Runs lists the runs under way in every live host of the directory, oldest first. With all, it adds the recent ones
// from the journal. If a host does not answer, it returns the others' runs and an error.
func (h *Host) Runs(ctx context.Context, all bool) ([]Run, error) {
	found, err := h.runs.List(ctx, all)
	list := make([]Run, len(found))
	for i, run := range found {
		list[i] = Run(run)
	}
	return list, err
}

// Logs sends the end of a run's output to sink, with a warning wherever some is missing. With follow, it goes on until
// the run has ended. A slow sink never slows the run. The start of an id will do.
func (h *Host) Logs(ctx context.Context, id string, follow bool, sink shared.Sink) error {
	return h.runs.Logs(ctx, id, follow, sink)
}

// Stop cancels a run of any host, and returns it once it has ended. With kill, it gets no grace period. Stopping a run
// that is delivering gives the delivery up.
func (h *Host) Stop(ctx context.Context, id string, kill bool) (Run, error) {
	run, err := h.runs.Stop(ctx, id, kill)
	return Run(run), err
}
