package testbed

import (
	"slices"
	"testing"
	"time"
)

// InTurns times both functions alternately, so that a noisy machine slows them alike, and reports their medians.
func InTurns(b *testing.B, batch int, ours, bare func()) {
	var times [2][]time.Duration
	for b.Loop() {
		for i, work := range []func(){ours, bare} {
			for range batch {
				start := time.Now()
				work()
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(MedianMS(times[0]), "host-ms")
	b.ReportMetric(MedianMS(times[1]), "bare-ms")
	b.ReportMetric(MedianMS(times[0])/MedianMS(times[1]), "ratio")
}

// MedianMS sorts the times.
func MedianMS(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}
