package supervise

import (
	"cmp"
	"context"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// A supervisor owns a run: its processes, the clocks that end them, its policy slot and its private directory.
//
// On Unix a supervisor is a process of its own, this binary executed again, which cleans up when the plugin dies. On
// Windows a Job object does that, and the same watch runs inside the plugin.

// child is a started command, with all that it starts.
type child interface {
	tree
	SpareFilters(input uint64, elapsed time.Duration) leftovers
	// status reaps, and returns how the command itself ended, or nil.
	status() *spec.Status
	// measure samples what the tree takes now. Its CPU is the total so far.
	measure(memoryLimit int64) usage
	// totals returns the CPU time and the peak memory.
	totals() usage
}

// pluginLink connects a run to the plugin.
type pluginLink struct {
	// Orders are requests to stop.
	Orders <-chan Order
	Notify func(notice)
	// HadOutput reports whether the command has written since the last call, or waits for the plugin to read.
	HadOutput func() bool
	// Input is the inode of the command's input, if that is a pipe.
	Input uint64
}

// watch follows one started job.
type watch struct {
	pluginLink
	job        *spec.Job
	child      child
	childEnded <-chan os.Signal
	clocks     clocks
	sampler    sampler
	progress   progress
	// leaseEnd is when the plugin was promised the next notice.
	leaseEnd time.Time
}

// follow returns when the job's last process has ended. The end of ctx makes the run Lost.
func follow(
	ctx context.Context, j *spec.Job, pid int, c child, childEnded <-chan os.Signal, link pluginLink,
) spec.Outcome {
	started := time.Now()
	w := watch{
		pluginLink: link,
		job:        j,
		child:      c,
		childEnded: childEnded,
		clocks:     startClocks(j),
		sampler:    newSampler(j.Limits),
	}
	w.progress.Dir = j.Dir
	w.notify(notice{PID: pid, Lease: w.clocks.left()})
	order := w.untilStop(ctx)
	drained := drained{grace: j.Grace}
	if order.Stop == spec.Exited && !c.Empty() {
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
	return spec.Outcome{
		Reason: order.Stop, Status: status, Survivors: survivors, Stopped: drained.stopped, Cut: drained.cut,
		Duration: time.Since(started), CPU: totals.CPU, PeakMemory: totals.Memory,
	}
}

// untilStop waits for the first reason to end the run.
func (w *watch) untilStop(ctx context.Context) Order {
	tick := time.NewTimer(w.untilTick())
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return Order{Stop: spec.Lost}
		case order := <-w.Orders:
			return order
		case <-w.childEnded:
			if w.child.status() != nil {
				return Order{Stop: spec.Exited}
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

func (w *watch) check() Order {
	// A command that has ended did so in time, however late this process hears of it.
	if w.child.status() != nil {
		return Order{Stop: spec.Exited}
	}
	// A run past a limit gets no grace, in which it could go on taking more.
	if exceeded := w.sampler.check(w.child); exceeded != 0 {
		return Order{Stop: exceeded, Kill: true}
	}
	progressed := w.passProgress()
	expired := w.clocks.check(func() bool { return w.HadOutput() || progressed })
	if left := w.clocks.left(); expired == 0 && left > 0 && time.Now().After(w.leaseEnd) {
		w.notify(notice{Lease: left})
	}
	return Order{Stop: expired}
}

func (w *watch) passProgress() (written bool) {
	line, written := w.progress.Poll()
	if line != "" {
		w.Notify(notice{Progress: line})
	}
	return written
}

func (w *watch) stop(signal syscall.Signal, kill bool, grace time.Duration) (survivors bool) {
	w.leaseEnd = time.Time{}
	return stopTree(w.child, signal, grace, w.childEnded, func(left time.Duration) bool {
		if time.Now().After(w.leaseEnd) {
			w.notify(notice{Stopping: true, Lease: cmp.Or(left, time.Millisecond)})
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
func (w *watch) notify(notice notice) {
	w.leaseEnd = time.Now().Add(max(notice.Lease, time.Second))
	w.Notify(notice)
}

const longestStep = 500 * time.Millisecond

// clocks are a run's timeout and idle timeout.
type clocks struct {
	timeout, idleTimeout, step time.Duration
	stopwatch                  process.Stopwatch
	// now and lastOutput are readings of the stopwatch.
	now, lastOutput time.Duration
}

func startClocks(j *spec.Job) clocks {
	step := longestStep
	if j.IdleTimeout > 0 {
		// Output is noticed at the next step, which makes the idle timeout that much late.
		step = min(step, max(j.IdleTimeout/10, time.Millisecond))
	}
	return clocks{timeout: j.Timeout, idleTimeout: j.IdleTimeout, step: step, stopwatch: process.StartStopwatch(step)}
}

// check advances the clocks, and returns the one that has run out, or 0.
func (c *clocks) check(hadOutput func() bool) spec.Reason {
	c.now = c.stopwatch.Elapsed()
	if c.idleTimeout > 0 && hadOutput() {
		c.lastOutput = c.now
	}
	switch {
	case c.timeout > 0 && c.now >= c.timeout:
		return spec.TimedOut
	case c.idleTimeout > 0 && c.now-c.lastOutput >= c.idleTimeout:
		return spec.Idle
	default:
		return 0
	}
}

// left returns the time until a clock could run out, or 0 if there is none.
func (c *clocks) left() time.Duration {
	total, idle := c.timeout-c.now, c.idleTimeout-(c.now-c.lastOutput)
	switch {
	case c.timeout > 0 && c.idleTimeout > 0:
		return min(total, idle)
	case c.timeout > 0:
		return total
	case c.idleTimeout > 0:
		return idle
	default:
		return 0
	}
}

func (c *clocks) untilTick() time.Duration {
	if left := c.left(); left > 0 {
		return min(c.step, left)
	}
	return c.step
}

const (
	// A run with limits is sampled every firstInterval. One without is sampled ever more rarely, for its peak memory.
	firstInterval   = 50 * time.Millisecond
	longestInterval = 2 * time.Second
	// A process can be hidden for a moment, as while it changes its user.
	maxHiddenSamples = 2
)

// sampler enforces the limits that cover all of a run's processes together.
type sampler struct {
	limits        spec.Limits
	interval      time.Duration
	due           time.Time
	hiddenSamples int
}

func newSampler(limits spec.Limits) sampler {
	return sampler{limits: limits, interval: firstInterval, due: time.Now().Add(firstInterval)}
}

func (s *sampler) untilDue() time.Duration { return time.Until(s.due) }

// check takes a sample if one is due, and returns the limit that the run has passed, or 0.
func (s *sampler) check(c child) spec.Reason {
	if s.untilDue() > 0 {
		return 0
	}
	usage, limits := c.measure(s.limits.MemoryBytes), s.limits
	if !limits.NeedSampling() {
		s.interval = min(2*s.interval, longestInterval)
	}
	s.due = time.Now().Add(s.interval)
	s.hiddenSamples++
	if !usage.Hidden {
		s.hiddenSamples = 0
	}
	switch {
	case limits.MemoryBytes > 0 && usage.Memory > limits.MemoryBytes:
		return spec.OverMemory
	case limits.Processes > 0 && usage.Processes > limits.Processes:
		return spec.OverProcesses
	case limits.CPU > 0 && usage.CPU > limits.CPU:
		return spec.OverCPU
	case limits.NeedSampling() && s.hiddenSamples > maxHiddenSamples:
		return spec.Unmeasurable
	default:
		return 0
	}
}

const (
	drainPollInterval = 20 * time.Millisecond
	// lastGrace is what a filter that has used up the grace period gets between SIGTERM and SIGKILL.
	lastGrace = time.Second
	mostNames = 10
)

// drained is what became of the processes that a command left behind.
type drained struct {
	stopped, cut []string
	// grace is what is left of the grace period.
	grace time.Duration
}

// drain gives the filters of a command that has exited the grace period to finish, as with >(tee log).
func (w *watch) drain(ctx context.Context) (order Order, d drained) {
	order.Stop = spec.Exited
	w.leaseEnd = time.Time{}
	for stopwatch := process.StartStopwatch(drainPollInterval); !w.child.Empty(); {
		elapsed := stopwatch.Elapsed()
		left := w.child.SpareFilters(w.Input, elapsed)
		d.stopped, d.cut = fewNames(append(d.stopped, left.Stopped...)), fewNames(left.Filters)
		d.grace = max(w.job.Grace-elapsed, min(w.job.Grace, lastGrace))
		if exceeded := w.sampler.check(w.child); exceeded != 0 {
			return Order{Stop: exceeded, Kill: true}, d
		}
		if len(left.Filters) == 0 && !left.Undecided || elapsed >= w.job.Grace {
			return order, d
		}
		if time.Now().After(w.leaseEnd) {
			w.notify(notice{Lease: w.job.Grace - elapsed})
		}
		select {
		case <-ctx.Done():
			return Order{Stop: spec.Lost}, d
		case ordered := <-w.Orders:
			return ordered, d
		case <-w.childEnded:
		case <-time.After(drainPollInterval):
		}
	}
	d.cut = nil
	return order, d
}

func fewNames(names []string) []string {
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), mostNames)]
}
