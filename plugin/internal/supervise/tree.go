package supervise

import (
	"os"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
)

// This file finds, measures and stops the processes of a run, in the way that each system allows.

const (
	// killWait is how long a killed tree gets to vanish. Only a process stuck in the kernel, or another user's, needs
	// more.
	killWait = 5 * time.Second
	// pollInterval paces the signals. They are sent again and again, because processes fork while they are listed.
	pollInterval = 20 * time.Millisecond
)

// A Tree is the processes of a run.
type tree interface {
	// Terminate asks those to end that have not been asked yet.
	Terminate(syscall.Signal)
	Kill()
	// Empty reaps those that have ended, and reports whether none is left.
	Empty() bool
}

// usage is what a tree takes of the machine.
type usage struct {
	CPU       time.Duration
	Memory    int64
	Processes int
	// Hidden is true when a process could not be measured.
	Hidden bool
}

// stopTree asks the tree to end, kills it after the grace period, and reports whether any process survived that.
//
// Before each round of signals it calls skipGrace with what is left of the grace period. childEnded, which may be nil,
// spares it the wait for the next round.
func stopTree(
	t tree, signal syscall.Signal, grace time.Duration, childEnded <-chan os.Signal,
	skipGrace func(left time.Duration) bool,
) (survivors bool) {
	for stopwatch := process.StartStopwatch(pollInterval); !t.Empty(); {
		elapsed := stopwatch.Elapsed()
		if skipGrace(max(grace-elapsed, 0)) {
			grace = min(grace, elapsed)
		}
		switch {
		case elapsed-grace > killWait:
			return true
		case elapsed >= grace:
			t.Kill()
		default:
			t.Terminate(signal)
		}
		select {
		case <-childEnded:
		case <-time.After(pollInterval):
		}
	}
	return false
}

// leftovers are what a command that has exited leaves running.
type leftovers struct {
	// Filters names those that still work on its output, and Stopped those that have just been asked to end.
	Filters, Stopped []string
	// Undecided is true when a process may yet turn out to be a filter.
	Undecided bool
}

// doubtTime is how long a process that cannot be judged is left alone.
const doubtTime = time.Second
