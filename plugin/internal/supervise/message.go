package supervise

import (
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// startTimeout is how long a supervisor may be silent before its command has started.
const startTimeout = 30 * time.Second

// Order goes from the plugin to a supervisor: a job, or a request to stop the current one.
//
// A job comes with descriptors, in this order: the read ends of stdout and stderr, their write ends, the read end of
// the activity pipe if the job has an idle timeout, the locks that the run holds, and the read end of stdin if
// HasInput.
type Order struct {
	Job      *spec.Job
	Locks    int
	HasInput bool

	Stop spec.Reason
	// Kill skips the grace period.
	Kill bool
}

// notice goes from a supervisor to the plugin. An empty one says that the supervisor is ready.
type notice struct {
	// PID comes once, when the command has started.
	PID int
	// Lease promises another notice within that time. 0 promises none, because the job has no clock.
	Lease time.Duration
	// Stopping is true once the grace period has begun. Lease is then what is left of it.
	Stopping bool

	// Progress is a line of the progress file. A notice with one has nothing else.
	Progress string

	Outcome *spec.Outcome
	// Last comes with an outcome, if the supervisor takes no further job.
	Last bool
}

// Descriptors returns how many come with the order for a job.
func (o Order) Descriptors() int {
	count := 4 + o.Locks
	if o.Job.IdleTimeout > 0 {
		count++
	}

	if o.HasInput {
		count++
	}
	return count
}
