package host

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestBackoffDoublesUpToItsCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c candidate
		var waits []time.Duration
		for range 9 {
			c.fail(nil)
			waits = append(waits, c.untilDue(true, time.Now())/time.Millisecond)
		}
		if want := []time.Duration{0, 100, 200, 400, 800, 1600, 3200, 5000, 5000}; !slices.Equal(waits, want) {
			t.Errorf("a waiting run is delayed by %d ms, want %d", waits, want)
		}
		c.failures = 1000
		if c.untilDue(false, time.Now()) != maxIdleBackoff {
			t.Errorf("with no run waiting, the delay is %v", c.untilDue(false, time.Now()))
		}
	})
}
