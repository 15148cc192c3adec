package host

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
)

// scanInterval leaves time to start a new plugin within a second of its arrival. Polling, unlike change notification,
// also works for a directory that does not exist yet or lies on a network file system.
const scanInterval = 200 * time.Millisecond

func (f *fleet) watch() {
	ticker := time.NewTicker(scanInterval)
	defer ticker.Stop()
	for {
		select {
		case <-f.ctx.Done():
			return
		case <-ticker.C:
		}
		if len(f.typesInUse()) > 0 {
			f.scan()
		} else {
			f.mu.Lock()
			f.reconcile()
			f.mu.Unlock()
		}
	}
}

func (f *fleet) typesInUse() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.active))
}

// scan reads the directories, and acts on what changed. A type comes into use only here, together with its pin.
func (f *fleet) scan(newTypes ...string) {
	f.scanning.Lock() // An older listing must not overwrite a newer one.
	defer f.scanning.Unlock()
	files := f.dir.TrustedFiles()
	inDir := len(files)
	if f.fallback != f.dir {
		// Whoever can write beside this program can replace the program itself, so there is no trust to check.
		files = append(files, f.fallback.Files()...)
	}
	exhausted := slices.ContainsFunc(files, func(file adapterdir.File) bool { return isExhaustion(file.Problem) })
	pins := map[string]adapterdir.Pin{}
	for _, adapterType := range append(f.typesInUse(), newTypes...) {
		if pin, pinned := f.dir.Pin(adapterType); pinned {
			pins[adapterType] = pin
			exhausted = exhausted || isExhaustion(pin.Problem)
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	// A host that is out of descriptors has learned nothing about the directory.
	if !exhausted || len(f.instances) == 0 {
		f.pins, f.candidates = pins, f.merge(files, inDir)
	}
	for _, adapterType := range newTypes {
		if _, inUse := f.active[adapterType]; !inUse {
			f.active[adapterType], f.pins[adapterType] = nil, pins[adapterType]
		}
	}
	f.reconcile()
}

func isExhaustion(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// merge keeps the candidates whose files are unchanged. The files from index inDir on are fallbacks.
func (f *fleet) merge(files []adapterdir.File, inDir int) []*candidate {
	merged := make([]*candidate, len(files))
	described := sync.OnceValue(f.dir.Described)
	for i, file := range files {
		if known := slices.IndexFunc(f.candidates,
			func(c *candidate) bool { return c.Path == file.Path && c.Stamp == file.Stamp }); known >= 0 {
			merged[i] = f.candidates[known]
			continue
		}
		c := &candidate{File: file, fallback: i >= inDir}
		if c.Record.Type == "" && !c.fallback {
			cached := described()[file.Stamp]
			c.Record = adapterdir.Record{Type: cached.Type, Version: cached.Version}
		}
		if release, err := c.Record.Release(); err == nil {
			c.release = release
		}
		if c.Problem != nil && !c.fallback {
			f.logger.Warn("skipping a plugin", "path", c.Path, "reason", c.Problem.Error())
		}
		merged[i] = c
	}
	return merged
}

// saveDescribed caches what the hand-copied files are, when knowing it would spare the next host a launch.
func (f *fleet) saveDescribed() {
	f.scanning.Lock()
	defer f.scanning.Unlock()
	described := map[string]adapterdir.Record{}
	inDir := 0
	f.mu.Lock()
	for _, c := range f.candidates {
		if c.fallback {
			continue
		}
		inDir++
		if c.release != nil && c.Record.SHA256 == "" {
			described[c.Stamp] = c.Record
		}
	}
	f.mu.Unlock()
	if inDir > 1 {
		f.dir.SetDescribed(described)
	}
}
