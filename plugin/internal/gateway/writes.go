package gateway

import (
	"net/http"
	"strings"

	"golang.org/x/sync/semaphore"
)

// maxWritesAtOnce is for all runs together. Paperclip has ten database connections, and deadlocks when each belongs to
// a write that waits for a second one.
const maxWritesAtOnce = 2

// isTaskWrite leaves out uploads and calls of tools, which can take long.
func isTaskWrite(r *http.Request) bool {
	return r.Method != http.MethodGet && !isUpload(r) && strings.Contains(strings.ToLower(r.URL.Path), "/issues")
}

// limitedTransport holds a slot until the answer starts, so a command that reads slowly delays no other.
type limitedTransport struct {
	next  http.RoundTripper
	slots *semaphore.Weighted
}

func (t limitedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := t.slots.Acquire(r.Context(), 1); err != nil {
		return nil, err
	}
	defer t.slots.Release(1)
	return t.next.RoundTrip(r)
}
