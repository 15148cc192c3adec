package sandbox

import (
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// The probe finds out which sandbox a machine allows. It tries in a helper process, because a service manager's filter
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

// This file finds what /etc holds that not every user may read. A sandbox hides it, from root too.

// EtcCache searches once, and again after each change. The zero value is ready.
type EtcCache struct {
	mu      sync.Mutex
	private []string
	watch   *dirWatch
}

// Private lists the files and directories, without what lies in those.
func (c *EtcCache) Private() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watch.isQuiet() {
		return c.private
	}
	c.watch.close()
	c.private, c.watch = nil, newDirWatch()
	root, _ := filepath.EvalSymlinks("/etc")
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return nil //nolint:nilerr // What this cannot see, no run can.
		}
		needed := fs.FileMode(0o004)
		if entry.IsDir() {
			needed = 0o001
		}
		if info, err := entry.Info(); err == nil && info.Mode()&needed == 0 {
			c.private = append(c.private, path)
			if entry.IsDir() {
				return fs.SkipDir
			}
		} else if entry.IsDir() {
			c.watch.add(path)
		}
		return nil
	})
	return c.private
}

// Close releases the watch.
func (c *EtcCache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watch.close()
	c.watch = nil
}
