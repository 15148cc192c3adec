package supervisor

import (
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
)

const (
	// A run with limits is sampled every firstInterval. One without is sampled ever more rarely, for its peak memory.
	firstInterval   = 50 * time.Millisecond
	longestInterval = 2 * time.Second
	// A process can be hidden for a moment, as while it changes its user.
	maxHiddenSamples = 2
)

// sampler enforces the limits that cover all of a run's processes together.
type sampler struct {
	limits        job.Limits
	interval      time.Duration
	due           time.Time
	hiddenSamples int
}

func newSampler(limits job.Limits) sampler {
	return sampler{limits: limits, interval: firstInterval, due: time.Now().Add(firstInterval)}
}

func (s *sampler) untilDue() time.Duration { return time.Until(s.due) }

// check takes a sample if one is due, and returns the limit that the run has passed, or 0.
func (s *sampler) check(c child) job.Reason {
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
		return job.OverMemory
	case limits.Processes > 0 && usage.Processes > limits.Processes:
		return job.OverProcesses
	case limits.CPU > 0 && usage.CPU > limits.CPU:
		return job.OverCPU
	case limits.NeedSampling() && s.hiddenSamples > maxHiddenSamples:
		return job.Unmeasurable
	default:
		return 0
	}
}
