package supervisor

import (
	"context"
	"slices"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/clock"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
)

const (
	drainPollInterval = 20 * time.Millisecond
	// lastGrace is what a filter that has used up the grace period gets between SIGTERM and SIGKILL.
	lastGrace = time.Second
	mostNames = 10
)

// drained is what became of the processes that a command left behind.
type drained struct {
	stopped, cut []string
	// grace is what is left of the grace period.
	grace time.Duration
}

// drain gives the filters of a command that has exited the grace period to finish, as with >(tee log).
func (w *watch) drain(ctx context.Context) (order job.Order, d drained) {
	order.Stop = job.Exited
	w.leaseEnd = time.Time{}
	for stopwatch := clock.Start(drainPollInterval); !w.child.Empty(); {
		elapsed := stopwatch.Elapsed()
		left := w.child.SpareFilters(w.Input, elapsed)
		d.stopped, d.cut = fewNames(append(d.stopped, left.Stopped...)), fewNames(left.Filters)
		d.grace = max(w.job.Grace-elapsed, min(w.job.Grace, lastGrace))
		if exceeded := w.sampler.check(w.child); exceeded != 0 {
			return job.Order{Stop: exceeded, Kill: true}, d
		}
		if len(left.Filters) == 0 && !left.Undecided || elapsed >= w.job.Grace {
			return order, d
		}
		if time.Now().After(w.leaseEnd) {
			w.notify(job.Notice{Lease: w.job.Grace - elapsed})
		}
		select {
		case <-ctx.Done():
			return job.Order{Stop: job.Lost}, d
		case ordered := <-w.Orders:
			return ordered, d
		case <-w.childEnded:
		case <-time.After(drainPollInterval):
		}
	}
	d.cut = nil
	return order, d
}

func fewNames(names []string) []string {
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), mostNames)]
}
