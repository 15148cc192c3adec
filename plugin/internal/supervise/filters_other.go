//go:build !linux || portable

package supervise

import "time"

// noFilters is for a tree whose processes cannot be told apart.
type noFilters struct{}

// SpareFilters leaves them all alone for a moment, in which most filters end.
func (noFilters) SpareFilters(_ uint64, elapsed time.Duration) leftovers {
	if elapsed < doubtTime {
		return leftovers{Undecided: true}
	}
	return leftovers{Stopped: []string{"a process"}}
}
