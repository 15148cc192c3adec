// Package clock measures time without the pauses in which this process could not run, as when a container is frozen or
// a virtual machine is moved. A paused command could not run either, so a pause must not end it.
package clock

import "time"

// tolerance is how late a reading may be before the rest of the wait counts as a pause.
const tolerance = 250 * time.Millisecond

// Stopwatch counts running time. Its owner reads it at least once in every step.
type Stopwatch struct {
	step, elapsed time.Duration
	lastRead      time.Time
}

// Start returns a stopwatch at zero.
func Start(step time.Duration) Stopwatch {
	return Stopwatch{step: step, lastRead: time.Now()}
}

// Elapsed returns the running time since the start.
func (s *Stopwatch) Elapsed() time.Duration {
	now := time.Now()
	s.elapsed += min(now.Sub(s.lastRead), s.step+tolerance)
	s.lastRead = now
	return s.elapsed
}
