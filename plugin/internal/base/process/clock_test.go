package process

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestStopwatchLeavesOutAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stopwatch := StartStopwatch(time.Second)
		for _, step := range []struct{ wait, want time.Duration }{
			{time.Second, time.Second},
			{1100 * time.Millisecond, 2100 * time.Millisecond},
			{time.Hour, 3100*time.Millisecond + tolerance},
		} {
			time.Sleep(step.wait)
			if got := stopwatch.Elapsed(); got != step.want {
				t.Errorf("after a wait of %v it shows %v, want %v", step.wait, got, step.want)
			}
		}
	})
}

func TestWatchdogKeepsTheEarlierDeadlineAndSitsOutAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w Watchdog
		w.Shorten(time.Minute)
		w.Shorten(10 * time.Second)
		w.Shorten(time.Hour)
		time.Sleep(time.Hour)
		resumed := time.Now()
		<-w.Tick()
		for !w.Expired() {
			<-w.Tick()
		}
		if got := time.Since(resumed); got != 9500*time.Millisecond {
			t.Errorf("it expired %v after the pause", got)
		}
	})
}
