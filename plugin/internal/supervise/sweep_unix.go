//go:build unix

package supervise

import "time"

// pollInterval paces the checks of a tree that is being stopped.
const pollInterval = 20 * time.Millisecond

// orphans are the processes that a dead supervisor left.
type orphans interface {
	// terminate sends SIGTERM and SIGCONT to those that have not had them.
	terminate()
	kill()
	gone() bool
}

// sweep stops orphans as their supervisor would have, and reports whether any survived.
func sweep(left orphans, grace time.Duration, kill <-chan struct{}) (survivors bool) {
	killAt := time.Now().Add(max(grace, 0))
	for !left.gone() {
		switch overdue := time.Since(killAt); {
		case overdue > killWait:
			return true
		case overdue >= 0:
			left.kill()
		default:
			left.terminate()
		}
		select {
		case <-time.After(pollInterval):
		case <-kill:
			kill, killAt = nil, time.Now()
		}
	}
	return false
}
