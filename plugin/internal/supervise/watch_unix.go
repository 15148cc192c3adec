//go:build unix

package supervise

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A run with limits is sampled every firstSample. One without is sampled ever more rarely, for its peak memory.
	firstSample  = 50 * time.Millisecond
	rarestSample = 2 * time.Second
)

// run does one job in a supervisor, up to the end of its last process.
func (s *station) run(job *Job, pipes []int) Outcome {
	if len(pipes) != maxDescriptors {
		closeDescriptors(pipes)
		return Outcome{Failure: failAt(StageSetup, syscall.EMFILE)}
	}
	w := watch{job: job, readEnds: pipes[:2]}
	defer func() { closeDescriptors(w.readEnds) }()
	pid, release, failure := launch(job, pipes[2], pipes[3])
	closeDescriptors(pipes[2:])
	if failure != nil {
		return Outcome{Failure: failure}
	}
	defer release()
	// If the plugin is gone, the closing of orders says so.
	_ = s.plugin.send(notice{PID: pid})
	w.leader, w.tree = pid, newTree(pid)
	return w.untilEmpty(s)
}

func closeDescriptors(descriptors []int) {
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
}

// watch is a running job. It is the only caller of wait, so a child's pid is safe to signal until watch has reaped it.
type watch struct {
	job      *Job
	leader   int
	tree     *tree
	readEnds []int
	outcome  Outcome

	reaped, sampled        usage
	killing                bool
	poll, graceEnd, giveUp <-chan time.Time
}

// usage is what a tree takes of the machine.
type usage struct {
	cpu       time.Duration
	memory    int64
	processes int
}

func (w *watch) untilEmpty(s *station) Outcome {
	orders, timeout := s.orders, after(w.job.Timeout)
	interval := firstSample
	sample := time.After(interval)
	for {
		select {
		case <-s.childEnded:
		case <-w.poll:
		case <-timeout:
			w.stop(TimedOut, false)
		case <-s.dismissed:
			w.stop(Lost, false)
		case o, open := <-orders:
			if !open {
				orders, o = nil, order{Stop: Lost}
				w.discardOutput()
			}
			w.stop(o.Stop, o.Kill)
		case <-sample:
			w.enforceLimits()
			if limits := w.job.Limits; limits.MemoryBytes == 0 && limits.Processes == 0 && limits.CPU == 0 {
				interval = min(2*interval, rarestSample)
			}
			sample = time.After(interval)
		case <-w.graceEnd:
			w.stop(0, true)
		case <-w.giveUp:
			w.outcome.Survivors = true
			return w.report()
		}
		childless := w.reap()
		if w.outcome.Status != nil {
			if w.tree.isEmpty(childless) {
				w.outcome.Reason = cmp.Or(w.outcome.Reason, Exited)
				return w.report()
			}
			w.stop(Exited, false)
		}
		w.press()
	}
}

// stop notes why the run ends, and starts the clock of the next step.
func (w *watch) stop(reason Reason, kill bool) {
	if w.outcome.Reason == 0 {
		w.outcome.Reason = reason
		w.graceEnd = time.After(w.job.Grace)
	}
	if (kill || w.job.Grace == 0) && !w.killing {
		w.killing, w.giveUp = true, time.After(killWait)
	}
}

// press signals a tree that is being stopped. It is called again and again, because processes fork while it looks.
func (w *watch) press() {
	switch {
	case w.killing:
		w.tree.kill()
	case w.outcome.Reason != 0:
		w.tree.terminate()
	default:
		return
	}
	w.poll = time.After(pollInterval)
}

// reap collects the children that have ended, and reports whether none is left.
func (w *watch) reap() (childless bool) {
	for {
		var status syscall.WaitStatus
		var resources syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &resources)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return errors.Is(err, syscall.ECHILD)
		}
		w.reaped.cpu += time.Duration(resources.Utime.Nano() + resources.Stime.Nano())
		w.reaped.memory = max(w.reaped.memory, peakBytes(&resources))
		if pid == w.leader && w.outcome.Status == nil {
			w.outcome.Status = &Status{Code: status.ExitStatus()}
			if status.Signaled() {
				w.outcome.Status.Signal = status.Signal()
			}
		}
	}
}

func peakBytes(resources *syscall.Rusage) int64 {
	if runtime.GOOS == "darwin" {
		return resources.Maxrss
	}
	return resources.Maxrss << 10
}

func (w *watch) enforceLimits() {
	limits := w.job.Limits
	now := w.tree.measure(limits.MemoryBytes)
	w.sampled.cpu = max(w.sampled.cpu, now.cpu+w.reaped.cpu)
	w.sampled.memory = max(w.sampled.memory, now.memory)
	// A run past a limit gets no grace, in which it could go on taking more.
	switch {
	case limits.MemoryBytes > 0 && now.memory > limits.MemoryBytes:
		w.stop(OverMemory, true)
	case limits.Processes > 0 && now.processes > limits.Processes:
		w.stop(OverProcesses, true)
	case limits.CPU > 0 && w.sampled.cpu > limits.CPU:
		w.stop(OverCPU, true)
	}
}

func (w *watch) report() Outcome {
	w.outcome.CPU = max(w.reaped.cpu, w.sampled.cpu)
	w.outcome.PeakMemory = max(w.reaped.memory, w.sampled.memory)
	// The kernel counts a child's size before exec, which is this process's. Below that, a sample knows better.
	if w.sampled.memory > 0 && w.reaped.memory <= ownPeakSize() {
		w.outcome.PeakMemory = w.sampled.memory
	}
	return w.outcome
}

// discardOutput takes the place of a dead plugin, so that a command that logs while it cleans up is not blocked.
func (w *watch) discardOutput() {
	for _, fd := range w.readEnds {
		go func() { _, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "output")) }()
	}
	w.readEnds = nil
}
