package record

import (
	"errors"
	"io/fs"
	"net/url"
	"os"
)

// Set is a run's sub-tasks, while they are not all there.
type Set struct {
	// IsAbandoned is true when they never will be.
	IsAbandoned bool `json:"isAbandoned"`
}

func (s Store) setPath(runID string) string { return s.path("sets", url.QueryEscape(runID)+".json") }

// BeginSet holds back the runs of the sub-tasks that a run is about to create.
func (c *Claim) BeginSet(runID string) error { return write(c.store.setPath(runID), &Set{}) }

// EndSet lets them start, or tells them that they will not. A run without a set is left as it is.
func (c *Claim) EndSet(runID string, isWhole bool) error {
	path := c.store.setPath(runID)
	switch _, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case isWhole:
		return os.Remove(path)
	default:
		return write(path, &Set{IsAbandoned: true})
	}
}

// Set returns nil if nothing holds back the sub-tasks of that run.
func (c *Claim) Set(runID string) (*Set, error) { return read[Set](c.store.setPath(runID)) }
