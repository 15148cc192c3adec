package tree

import "time"

// Leftovers are what a command that has exited leaves running.
type Leftovers struct {
	// Filters names those that still work on its output, and Stopped those that have just been asked to end.
	Filters, Stopped []string
	// Undecided is true when a process may yet turn out to be a filter.
	Undecided bool
}

// doubtTime is how long a process that cannot be judged is left alone.
const doubtTime = time.Second
