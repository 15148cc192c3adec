// Package supervisor owns a run: its processes, the clocks that end them, its policy slot and its private directory.
//
// On Unix a supervisor is a process of its own, this binary executed again, which cleans up when the plugin dies. On
// Windows a Job object does that, and the same watch runs inside the plugin.
package supervisor

import (
	"cmp"
	"context"
	"os"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/tree"
)

// child is a started command, with all that it starts.
type child interface {
	tree.Tree
	SpareFilters(input uint64, elapsed time.Duration) tree.Leftovers
	// status reaps, and returns how the command itself ended, or nil.
	status() *job.Status
	// measure samples what the tree takes now. Its CPU is the total so far.
	measure(memoryLimit int64) tree.Usage
	// totals returns the CPU time and the peak memory.
	totals() tree.Usage
}

// Link connects a run to the plugin.
type Link struct {
	// Orders are requests to stop.
	Orders <-chan job.Order
	Notify func(job.Notice)
	// HadOutput reports whether the command has written since the last call, or waits for the plugin to read.
	HadOutput func() bool
	// Input is the inode of the command's input, if that is a pipe.
	Input uint64
}

// watch follows one started job.
type watch struct {
	Link
	job        *job.Job
	child      child
	childEnded <-chan os.Signal
	clocks     clocks
	sampler    sampler
	progress   rundir.Progress
	// leaseEnd is when the plugin was promised the next notice.
	leaseEnd time.Time
}

// follow returns when the job's last process has ended. The end of ctx makes the run Lost.
func follow(ctx context.Context, j *job.Job, pid int, c child, childEnded <-chan os.Signal, link Link) job.Outcome {
	started := time.Now()
	w := watch{Link: link, job: j, child: c, childEnded: childEnded, clocks: startClocks(j), sampler: newSampler(j.Limits)}
	w.progress.Dir = j.Dir
	w.notify(job.Notice{PID: pid, Lease: w.clocks.left()})
	order := w.untilStop(ctx)
	drained := drained{grace: j.Grace}
	if order.Stop == job.Exited && !c.Empty() {
		order, drained = w.drain(ctx)
	}
	signal := j.StopSignal
	if c.status() != nil { // A shell's background jobs, which are all that is left, ignore SIGINT.
		signal = syscall.SIGTERM
	}
	survivors := w.stop(signal, order.Kill, drained.grace)
	w.passProgress()
	status := c.status()
	totals := c.totals()
	return job.Outcome{
		Reason: order.Stop, Status: status, Survivors: survivors, Stopped: drained.stopped, Cut: drained.cut,
		Duration: time.Since(started), CPU: totals.CPU, PeakMemory: totals.Memory,
	}
}

// untilStop waits for the first reason to end the run.
func (w *watch) untilStop(ctx context.Context) job.Order {
	tick := time.NewTimer(w.untilTick())
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return job.Order{Stop: job.Lost}
		case order := <-w.Orders:
			return order
		case <-w.childEnded:
			if w.child.status() != nil {
				return job.Order{Stop: job.Exited}
			}
		case <-tick.C:
			if order := w.check(); order.Stop != 0 {
				return order
			}
			tick.Reset(w.untilTick())
		}
	}
}

func (w *watch) untilTick() time.Duration {
	return min(w.clocks.untilTick(), w.sampler.untilDue())
}

func (w *watch) check() job.Order {
	// A command that has ended did so in time, however late this process hears of it.
	if w.child.status() != nil {
		return job.Order{Stop: job.Exited}
	}
	// A run past a limit gets no grace, in which it could go on taking more.
	if exceeded := w.sampler.check(w.child); exceeded != 0 {
		return job.Order{Stop: exceeded, Kill: true}
	}
	progressed := w.passProgress()
	expired := w.clocks.check(func() bool { return w.HadOutput() || progressed })
	if left := w.clocks.left(); expired == 0 && left > 0 && time.Now().After(w.leaseEnd) {
		w.notify(job.Notice{Lease: left})
	}
	return job.Order{Stop: expired}
}

func (w *watch) passProgress() (written bool) {
	line, written := w.progress.Poll()
	if line != "" {
		w.Notify(job.Notice{Progress: line})
	}
	return written
}

func (w *watch) stop(signal syscall.Signal, kill bool, grace time.Duration) (survivors bool) {
	w.leaseEnd = time.Time{}
	return tree.Stop(w.child, signal, grace, w.childEnded, func(left time.Duration) bool {
		if time.Now().After(w.leaseEnd) {
			w.notify(job.Notice{Stopping: true, Lease: cmp.Or(left, time.Millisecond)})
		}
		select {
		case order := <-w.Orders:
			kill = kill || order.Kill
		default:
		}
		kill = kill || w.sampler.check(w.child) != 0
		return kill
	})
}

// notify sends a lease at most once a second. The plugin's margin covers the rest.
func (w *watch) notify(notice job.Notice) {
	w.leaseEnd = time.Now().Add(max(notice.Lease, time.Second))
	w.Notify(notice)
}
