// Package probe finds out which sandbox a machine allows. It tries in a helper process, because a service manager's filter
// may answer a system call by killing its caller.
package probe

import (
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// Support is what was found.
type Support struct {
	sandbox.Kernel
	// Obstacle keeps every sandbox from working, and Remedy says what to do about it.
	Obstacle, Remedy string
	// NoNamespaces says why there are none.
	NoNamespaces string
	// Blind is true when a guard cannot read the calls that it is asked about.
	Blind bool
}

// Cache remembers a machine's support. The zero value is ready, and asks nothing until it is needed.
type Cache struct {
	mu    sync.Mutex
	known *Support
}

// Get returns what was found last, or finds out. It does not remember an obstacle, which may have been chance.
func (c *Cache) Get() Support {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known != nil {
		return *c.known
	}
	found := ask()
	if found.Obstacle == "" {
		c.known = &found
	}
	return found
}

// Forget makes the next Get find out anew.
func (c *Cache) Forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.known = nil
}
