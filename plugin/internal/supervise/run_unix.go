//go:build unix

package supervise

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"
)

const (
	// stuckMargin is how far past its clocks a supervisor may be before it counts as lost. A command can stop its parent.
	stuckMargin = killWait + 2*time.Second
	// A supervisor that has held a large job stays large.
	maxReusableBytes = 1 << 20
)

// Run does the job. It returns when no process of it is left, its directory is gone and the observer has all its output.
// Cancelling ctx stops the job; closing kill stops it without grace.
func (p *Pool) Run(ctx context.Context, kill <-chan struct{}, job *Job, observer Observer) (outcome Outcome) {
	out, err := newOutput(job.Limits.OutputBytes)
	if err != nil {
		return Outcome{Failure: failAt(StageSetup, err)}
	}
	defer out.finish(&outcome)
	for {
		s, failure := p.acquire(ctx, kill)
		if failure != nil {
			return Outcome{Failure: failure}
		}
		r := remoteRun{supervisor: s, job: job, out: out, observer: observer, kill: kill}
		outcome, reported := r.follow(ctx)
		switch {
		case reported && outcome.Reason != Lost && !outcome.Survivors && job.size()+len(outcome.Result.Data) < maxReusableBytes:
			p.release(s)
			return outcome
		case reported:
			s.channel.close()
			return outcome
		case !r.neverRead():
			return r.cleanUp()
		}
	}
}

func (j *Job) size() (total int) {
	for _, file := range j.Private.Files {
		total += len(file.Data)
	}
	return total
}

// remoteRun is the plugin's side of a job that a supervisor has.
type remoteRun struct {
	*supervisor
	job      *Job
	out      *output
	observer Observer
	kill     <-chan struct{}

	pid     int
	sendErr error
	stopped Reason
	killed  bool
	// stuck closes the channel, and so kills the supervisor, at stuckAt.
	stuck   *time.Timer
	stuckAt time.Time
}

// follow gives the supervisor the job and returns its report, or false if it died first.
func (r *remoteRun) follow(ctx context.Context) (outcome Outcome, reported bool) {
	r.stuck = time.AfterFunc(startTimeout, r.channel.close)
	defer r.stuck.Stop()
	if r.sendErr = r.channel.send(order{Job: r.job}, r.out.descriptors()...); r.sendErr != nil {
		r.channel.close()
	}
	if r.job.Timeout > 0 {
		r.expectEndWithin(r.job.Timeout + r.job.Grace)
	} else {
		r.stuck.Stop()
	}
	cancelled, kill := ctx.Done(), r.kill
	var idle <-chan time.Time
	for {
		select {
		case n, alive := <-r.notices:
			if !alive {
				return Outcome{}, false
			}
			if n.Outcome != nil {
				return *n.Outcome, true
			}
			r.pid = n.PID
			r.out.start(n.PID, r.observer)
			idle = after(r.job.IdleTimeout)
		case <-cancelled:
			cancelled = nil
			r.stop(Cancelled, false)
		case <-kill:
			kill = nil
			r.stop(Cancelled, true)
		case <-r.out.overLimit:
			r.stop(OverOutput, true)
		case <-idle:
			if left := r.out.untilIdle(r.job.IdleTimeout); left > 0 {
				idle = time.After(left)
			} else {
				r.stop(Idle, false)
			}
		}
	}
}

func (r *remoteRun) stop(reason Reason, kill bool) {
	r.stopped, r.killed = reason, r.killed || kill
	r.expectEndWithin(r.grace())
	// follow notices a dead supervisor.
	_ = r.channel.send(order{Stop: reason, Kill: kill})
}

func (r *remoteRun) grace() time.Duration {
	if r.killed {
		return 0
	}
	return r.job.Grace
}

func (r *remoteRun) expectEndWithin(d time.Duration) {
	if at := time.Now().Add(d + stuckMargin); r.stuckAt.IsZero() || at.Before(r.stuckAt) {
		r.stuckAt = at
		r.stuck.Reset(d + stuckMargin)
	}
}

// neverRead reports whether the supervisor provably died without the job, so that another may have it. A peer that dies
// with unread data resets the connection.
func (r *remoteRun) neverRead() bool {
	if r.sendErr != nil {
		// If this side closed the channel first, the supervisor is not at fault and another would fare no better.
		return !errors.Is(r.readErr, net.ErrClosed) || errors.Is(r.sendErr, syscall.EPIPE) || errors.Is(r.sendErr, syscall.ECONNRESET)
	}
	return r.pid == 0 && r.stopped == 0 && errors.Is(r.readErr, syscall.ECONNRESET)
}

// cleanUp does the work of a supervisor that died.
func (r *remoteRun) cleanUp() Outcome {
	if r.sendErr != nil {
		return Outcome{Failure: failAt(StageSetup, r.sendErr)}
	}
	if r.pid == 0 {
		// The command may have started and written, even though its pid never arrived.
		r.observer.Spawned = func(int) {}
		r.out.start(0, r.observer)
	}
	grace := r.grace()
	if !r.stuckAt.IsZero() {
		grace = min(grace, time.Until(r.stuckAt)-stuckMargin)
	}
	survivors := sweep(orphansOf(r.pid), grace, r.kill)
	_ = r.job.Command.User.Do(r.job.Private.remove)
	return Outcome{Reason: Lost, Survivors: survivors}
}

// descriptors lists the pipes as order.pipes wants them. Fd also makes the write ends blocking, as programs expect.
func (o *output) descriptors() []int {
	descriptors := make([]int, 0, maxDescriptors)
	for _, pipe := range o.readEnds {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { descriptors = append(descriptors, int(fd)) })
		}
	}
	return append(descriptors, int(o.writeEnds[0].Fd()), int(o.writeEnds[1].Fd()))
}
