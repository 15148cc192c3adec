package sandbox

import (
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// OLDPackage probe finds out which sandbox a machine allows. It tries in a helper process, because a service manager's filter
// may answer a system call by killing its caller.

// Probe remembers a machine's support. The zero value is ready, and asks nothing until it is needed.
type Probe struct {
	mu    sync.Mutex
	known *spec.Support
}

// Get returns what was found last, or finds out. It does not remember an obstacle, which may have been chance.
func (c *Probe) Get() spec.Support {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known != nil {
		return *c.known
	}
	found := probeMachine()
	if found.Obstacle == "" {
		c.known = &found
	}
	return found
}

// Forget makes the next Get find out anew.
func (c *Probe) Forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known = nil
}
