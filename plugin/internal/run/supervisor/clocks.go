package supervisor

import (
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/clock"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
)

const longestStep = 500 * time.Millisecond

// clocks are a run's timeout and idle timeout.
type clocks struct {
	timeout, idleTimeout, step time.Duration
	stopwatch                  clock.Stopwatch
	// now and lastOutput are readings of the stopwatch.
	now, lastOutput time.Duration
}

func startClocks(j *job.Job) clocks {
	step := longestStep
	if j.IdleTimeout > 0 {
		// Output is noticed at the next step, which makes the idle timeout that much late.
		step = min(step, max(j.IdleTimeout/10, time.Millisecond))
	}
	return clocks{timeout: j.Timeout, idleTimeout: j.IdleTimeout, step: step, stopwatch: clock.Start(step)}
}

// check advances the clocks, and returns the one that has run out, or 0.
func (c *clocks) check(hadOutput func() bool) job.Reason {
	c.now = c.stopwatch.Elapsed()
	if c.idleTimeout > 0 && hadOutput() {
		c.lastOutput = c.now
	}
	switch {
	case c.timeout > 0 && c.now >= c.timeout:
		return job.TimedOut
	case c.idleTimeout > 0 && c.now-c.lastOutput >= c.idleTimeout:
		return job.Idle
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
