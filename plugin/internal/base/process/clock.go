package process

import "time"

// This file measures time without the pauses in which this process could not run, as when a container is frozen or
// a virtual machine is moved. A paused command could not run either, so a pause must not end it.

// tolerance is how late a reading may be before the rest of the wait counts as a pause.
const tolerance = 250 * time.Millisecond

// Stopwatch counts running time. Its owner reads it at least once in every step.
type Stopwatch struct {
	step, elapsed time.Duration
	lastRead      time.Time
}

// StartStopwatch returns a stopwatch at zero.
func StartStopwatch(step time.Duration) Stopwatch {
	return Stopwatch{step: step, lastRead: time.Now()}
}

// Elapsed returns the running time since the start.
func (s *Stopwatch) Elapsed() time.Duration {
	now := time.Now()
	s.elapsed += min(now.Sub(s.lastRead), s.step+tolerance)
	s.lastRead = now
	return s.elapsed
}

const watchdogStep = 500 * time.Millisecond

// Watchdog is a deadline in running time. The zero value is not set. Its owner calls Expired whenever Tick fires.
type Watchdog struct {
	stopwatch Stopwatch
	limit     time.Duration
	timer     *time.Timer
}

// Set replaces the deadline.
func (w *Watchdog) Set(limit time.Duration) {
	w.Clear()
	w.stopwatch, w.limit, w.timer = StartStopwatch(watchdogStep), limit, time.NewTimer(watchdogStep)
}

// Shorten sets the deadline, unless an earlier one is set.
func (w *Watchdog) Shorten(limit time.Duration) {
	if w.timer == nil || limit < w.Left() {
		w.Set(limit)
	}
}

// Clear removes the deadline.
func (w *Watchdog) Clear() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// Tick never fires while no deadline is set.
func (w *Watchdog) Tick() <-chan time.Time {
	if w.timer == nil {
		return nil
	}
	return w.timer.C
}

// Left returns the time until the last deadline that was set.
func (w *Watchdog) Left() time.Duration {
	return w.limit - w.stopwatch.Elapsed()
}

// Expired reports whether the deadline has passed, and schedules the next tick.
func (w *Watchdog) Expired() bool {
	w.timer.Reset(watchdogStep)
	return w.Left() <= 0
}
