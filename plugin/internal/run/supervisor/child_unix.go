//go:build unix

package supervisor

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/tree"
)

// children is the only caller of wait, so a child's pid is safe to signal until it has been reaped here.
type children struct {
	// helpers are the unreaped children that are no part of a run.
	helpers map[int]bool
	ended   chan os.Signal
}

// reap passes on the other children that have ended, and reports whether no child at all is left.
func (c children) reap(each func(pid int, status syscall.WaitStatus, resources *syscall.Rusage)) (childless bool) {
	for {
		var status syscall.WaitStatus
		var resources syscall.Rusage
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &resources); {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return errors.Is(err, syscall.ECHILD)
		case c.helpers[pid]:
			delete(c.helpers, pid)
		case each != nil:
			each(pid, status, &resources)
		}
	}
}

// meter adds up what a tree takes.
type meter struct {
	*tree.Members
	reaped, sampled tree.Usage
}

func (m *meter) measure(memoryLimit int64) tree.Usage {
	now := m.Measure(memoryLimit)
	m.sampled.CPU = max(m.sampled.CPU, now.CPU+m.reaped.CPU)
	m.sampled.Memory = max(m.sampled.Memory, now.Memory)
	now.CPU = m.sampled.CPU
	return now
}

func (m *meter) totals() tree.Usage {
	totals := tree.Usage{CPU: max(m.reaped.CPU, m.sampled.CPU), Memory: max(m.reaped.Memory, m.sampled.Memory)}
	// The kernel counts a child's size before exec, which is this program's or a like helper's. Up to that, only a sample
	// can tell.
	if isWithinOwnSize(m.reaped.Memory) {
		totals.Memory = m.sampled.Memory
	}
	return totals
}

// ownPeakSize only grows, so it is read again only when the old figure does not settle a question.
var ownPeakSize int64

func isWithinOwnSize(bytes int64) bool {
	isWithin := func() bool { return bytes <= ownPeakSize*5/4 }
	if !isWithin() {
		ownPeakSize = tree.OwnPeakSize()
	}
	return isWithin()
}

// directChild is a command that is a child of this process.
type directChild struct {
	meter
	children  children
	pid       int
	exit      *job.Status
	childless bool
}

func (c children) adopt(pid int) *directChild {
	return &directChild{meter: meter{Members: tree.Of(pid, c.helpers)}, children: c, pid: pid}
}

func (c *directChild) status() *job.Status {
	c.childless = c.childless || c.children.reap(func(pid int, status syscall.WaitStatus, resources *syscall.Rusage) {
		c.reaped.CPU += time.Duration(resources.Utime.Nano() + resources.Stime.Nano())
		c.reaped.Memory = max(c.reaped.Memory, peakBytes(resources))
		if pid == c.pid && c.exit == nil {
			c.exit = job.StatusOf(status)
		}
	})
	return c.exit
}

func peakBytes(resources *syscall.Rusage) int64 {
	if runtime.GOOS == "darwin" {
		return resources.Maxrss
	}
	return resources.Maxrss << 10
}

func (c *directChild) Empty() bool {
	return c.status() != nil && c.NoneLeft(c.childless)
}
