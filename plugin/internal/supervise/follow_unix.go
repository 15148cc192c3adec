//go:build unix

package supervise

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	// stuckMargin is how far past its lease a supervisor may be before it counts as dead. A command can stop its parent.
	stuckMargin = killWait + 2*time.Second
	// A supervisor that has held a large job stays large.
	maxReusableBytes = 1 << 20
)

// supervise keeps the supervisor until dirGone is called, so that it can remove the directory should the plugin die.
func (p *Pool) supervise(ctx context.Context, run Request, out *output) (_ spec.Outcome, dirGone func()) {
	descriptors := []int{
		rawFD(out.readEnds[0]), rawFD(out.readEnds[1]), blockingFD(out.writeEnds[0]), blockingFD(out.writeEnds[1]),
	}
	if run.Job.IdleTimeout > 0 {
		activity, err := out.reportActivity()
		if err != nil {
			return spec.Outcome{Failure: spec.FailedAt(spec.StageSetup, err)}, func() {}
		}
		descriptors = append(descriptors, rawFD(activity))
	}
	for _, lock := range run.Locks {
		descriptors = append(descriptors, rawFD(lock))
	}
	if out.input != nil {
		descriptors = append(descriptors, blockingFD(out.input[0]))
	} else if run.InputFile != nil {
		descriptors = append(descriptors, rawFD(run.InputFile))
	}
	for {
		s, failure := p.acquire(ctx)
		if failure != nil {
			return spec.Outcome{Failure: failure}, func() {}
		}
		r := assignedRun{Request: run, supervisorProcess: s, out: out}
		r.assign(descriptors)
		if report := r.follow(ctx); report.Outcome != nil {
			return *report.Outcome, func() { p.dispose(s, run.Job, report) }
		}
		if !r.neverRead() {
			return p.takeOver(&r), func() {}
		}
	}
}

// dispose decides what becomes of a supervisor that has reported.
func (p *Pool) dispose(s *supervisorProcess, j *spec.Job, report notice) {
	if report.Last || j.Dir.Size()+len(report.Outcome.Result.Data) >= maxReusableBytes {
		s.channel.Close()
	} else {
		p.release(s)
	}
}

// assignedRun is the plugin's side of a job that a supervisor has.
type assignedRun struct {
	Request
	*supervisorProcess
	out *output

	pid     int
	sendErr error
	// ordered is true once a stop has been ordered, and stopping once the supervisor has begun the grace period.
	ordered, stopping, killed bool
	// watchdog closes the channel, and so kills the supervisor.
	watchdog process.Watchdog
}

func (r *assignedRun) assign(descriptors []int) {
	if r.Job.Command.IsConfined() {
		r.hasHelpers.Store(true)
	}
	// A large job does not fit the socket's buffer, so a frozen supervisor would block the write.
	blocked := time.AfterFunc(startTimeout, r.channel.Close)
	defer blocked.Stop()
	if r.sendErr = r.channel.Send(Order{Job: r.Job, Locks: len(r.Locks), HasInput: r.Input != nil || r.InputFile != nil},
		descriptors...); r.sendErr != nil {
		r.channel.Close()
	}
}

// follow returns the notice with the outcome, or an empty one if the supervisor died first.
func (r *assignedRun) follow(ctx context.Context) notice {
	r.watchdog.Set(startTimeout)
	defer r.watchdog.Clear()
	cancelled, kill := ctx.Done(), r.Kill
	for {
		select {
		case notice, alive := <-r.notices:
			if !alive || notice.Outcome != nil {
				return notice
			}
			r.take(notice)
		case <-cancelled:
			cancelled = nil
			r.stop(spec.Cancelled, isClosed(kill))
		case <-kill:
			kill = nil
			r.stop(spec.Cancelled, true)
		case <-r.out.overLimit:
			r.stop(spec.OverOutput, true)
		case <-r.watchdog.Tick():
			if r.watchdog.Expired() {
				r.channel.Close()
			}
		}
	}
}

func (r *assignedRun) take(notice notice) {
	if notice.Progress != "" {
		r.out.offerProgress(notice.Progress)
		return
	}
	if notice.PID != 0 {
		r.pid = notice.PID
		r.out.start(r.spawned(notice.PID, r.cmd.Process.Pid), r.Observer)
	}
	r.stopping = notice.Stopping
	switch {
	case r.ordered && !r.stopping: // The notice crossed the order.
	case r.killed:
		r.watchdog.Set(stuckMargin)
	case notice.Lease > 0:
		r.watchdog.Set(notice.Lease + stuckMargin)
	default:
		r.watchdog.Clear()
	}
}

func (r *assignedRun) stop(reason spec.Reason, kill bool) {
	r.ordered, r.killed = true, r.killed || kill
	if r.killed || !r.stopping {
		r.watchdog.Shorten(stuckMargin)
	}
	// follow notices a dead supervisor.
	_ = r.channel.Send(Order{Stop: reason, Kill: kill})
}

// neverRead reports whether the supervisor provably died without the job, so that another may have it. A peer that dies
// with unread data resets the connection.
func (r *assignedRun) neverRead() bool {
	if r.sendErr != nil {
		// If this side closed the channel first, the supervisor is not at fault and another would fare no better.
		return !errors.Is(r.readErr, net.ErrClosed) || errors.Is(r.sendErr, syscall.EPIPE) ||
			errors.Is(r.sendErr, syscall.ECONNRESET)
	}
	return r.pid == 0 && !r.ordered && errors.Is(r.readErr, syscall.ECONNRESET)
}

// takeOver does the work of a supervisor that died.
func (p *Pool) takeOver(r *assignedRun) spec.Outcome {
	if r.sendErr != nil {
		return spec.Outcome{Failure: spec.FailedAt(spec.StageSetup, r.sendErr)}
	}
	p.logger.Warn("lost a supervisor during its run", "pid", r.cmd.Process.Pid, "ending", r.cmd.ProcessState.String())
	if r.pid == 0 {
		// The command may have started and written, even though its pid never arrived.
		r.out.start(shared.Spawned{}, r.Observer)
	}
	grace := r.Job.Grace
	if r.stopping {
		grace = max(0, min(grace, r.watchdog.Left()-stuckMargin))
	}
	survivors := stopTree(orphansOf(r.pid), r.Job.StopSignal, grace, nil,
		func(time.Duration) bool { return r.killed || isClosed(r.Kill) })
	return spec.Outcome{Reason: spec.Lost, Survivors: survivors, DirLeft: true}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
