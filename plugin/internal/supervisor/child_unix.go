//go:build unix

package supervisor

import (
	"errors"
	"runtime"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/tree"
)

// unixChild is the only caller of wait, so a child's pid is safe to signal until it has been reaped here.
type unixChild struct {
	*tree.Members
	pid             int
	exit            *job.Status
	childless       bool
	reaped, sampled tree.Usage
}

func (c *unixChild) status() *job.Status {
	for !c.childless {
		var status syscall.WaitStatus
		var resources syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &resources)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			c.childless = errors.Is(err, syscall.ECHILD)
			break
		}
		c.reaped.CPU += time.Duration(resources.Utime.Nano() + resources.Stime.Nano())
		c.reaped.Memory = max(c.reaped.Memory, peakBytes(&resources))
		if pid == c.pid && c.exit == nil {
			c.exit = &job.Status{Code: status.ExitStatus()}
			if status.Signaled() {
				c.exit.Signal = status.Signal()
			}
		}
	}
	return c.exit
}

func peakBytes(resources *syscall.Rusage) int64 {
	if runtime.GOOS == "darwin" {
		return resources.Maxrss
	}
	return resources.Maxrss << 10
}

func (c *unixChild) Empty() bool {
	return c.status() != nil && c.NoneLeft(c.childless)
}

func (c *unixChild) measure(memoryLimit int64) tree.Usage {
	now := c.Measure(memoryLimit)
	c.sampled.CPU = max(c.sampled.CPU, now.CPU+c.reaped.CPU)
	c.sampled.Memory = max(c.sampled.Memory, now.Memory)
	now.CPU = c.sampled.CPU
	return now
}

func (c *unixChild) totals() tree.Usage {
	totals := tree.Usage{CPU: max(c.reaped.CPU, c.sampled.CPU), Memory: max(c.reaped.Memory, c.sampled.Memory)}
	// The kernel counts a child's size before exec, which is this process's. Below that, a sample knows better.
	if c.sampled.Memory > 0 && c.reaped.Memory <= tree.OwnPeakSize() {
		totals.Memory = c.sampled.Memory
	}
	return totals
}
