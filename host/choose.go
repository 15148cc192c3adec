package host

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-version"
)

// maxRetryWait is how long a run waits for another attempt at a plugin that would not start.
const maxRetryWait = 2 * time.Second

// choose decides which plugin serves a type, and starts it if need be. It returns neither a plugin nor an error while
// the answer depends on a launch. waitingSince is when a caller began to wait, or zero if none is.
func (f *fleet) choose(adapterType string, waitingSince time.Time) (*instance, error) {
	pin := f.pins[adapterType]
	if pin.Problem != nil {
		f.active[adapterType] = nil
		return nil, unavailable(adapterType, "%v; set it again with: adapter-host use %s VERSION", pin.Problem, adapterType)
	}
	current := f.active[adapterType]
	if current != nil && !current.candidate.mayBe(adapterType, pin.Release) {
		current, f.active[adapterType] = nil, nil
	}
	runWaiting := current == nil && !waitingSince.IsZero()
	possible := slices.DeleteFunc(slices.Clone(f.candidates), func(c *candidate) bool { return !c.mayBe(adapterType, pin.Release) })
	undecided := slices.ContainsFunc(possible, func(c *candidate) bool {
		return c.release == nil && c.failures == 0 && c.launching() && !c.fallback && time.Since(c.launchingFor) < patience
	})

	best := bestOf(possible, false)
	if current != nil && f.isSpoiled(current.candidate) && (best == nil || !best.outranks(current.candidate)) {
		return current, nil
	}
	if best == nil && !undecided {
		for _, c := range possible {
			if c.fallback && c.release == nil && c.failures == 0 {
				f.launch(c, false)
			}
		}
		best = bestOf(possible, true)
	}
	switch {
	case best != nil && best.running == nil:
		f.launch(best, runWaiting)
		return current, nil
	case undecided && (current == nil || best == nil):
		return current, nil
	case best != nil:
		f.activate(adapterType, best.running)
		return best.running, nil
	case f.mayYetStart(possible, waitingSince):
		return current, nil
	}
	f.active[adapterType] = nil
	return nil, f.explainNone(adapterType, pin.Release, possible)
}

func bestOf(candidates []*candidate, fallback bool) (best *candidate) {
	for _, c := range candidates {
		if c.fallback == fallback && c.usable() && c.outranks(best) {
			best = c
		}
	}
	return best
}

// isSpoiled reports whether a candidate's file has been overwritten by something that is not, or not yet, a working plugin.
func (f *fleet) isSpoiled(old *candidate) bool {
	return !old.fallback && slices.ContainsFunc(f.candidates, func(c *candidate) bool {
		return c != old && c.Path == old.Path && (!c.usable() || c.protocol == 0 && c.release.Equal(old.release))
	})
}

// mayYetStart gives failed candidates another attempt for a waiting caller, and reports whether any is still to come. One
// that is known to be the right plugin gets several, in case it was killed as it started.
func (f *fleet) mayYetStart(possible []*candidate, waitingSince time.Time) (pending bool) {
	for _, c := range possible {
		deserving := c.failedAt.Before(waitingSince) || c.release != nil && c.failedAt.Before(waitingSince.Add(time.Second))
		if c.Problem == nil && deserving && c.untilDue(true) <= maxRetryWait {
			f.launch(c, true)
			pending = true
		}
		pending = pending || c.launching() && c.failures == 0
	}
	return pending
}

func (f *fleet) activate(adapterType string, plugin *instance) {
	if f.active[adapterType] != plugin {
		f.active[adapterType], plugin.wasActive = plugin, true
		f.logger.Info("using a plugin", "type", adapterType, "version", plugin.Description.Version, "protocol", plugin.Protocol, "path", plugin.candidate.Path)
	}
}

func (f *fleet) explainNone(adapterType string, pin *version.Version, possible []*candidate) error {
	var skipped strings.Builder
	for _, c := range possible {
		if reason := c.skipped(); reason != nil {
			fmt.Fprintf(&skipped, " (skipped %s: %v)", c.Path, reason)
		}
	}
	if pin != nil {
		return unavailable(adapterType, "it is pinned to %s, and %s has no working plugin of that version%s; install it, or run: adapter-host use %s latest",
			pin, f.dir, &skipped, adapterType)
	}
	return unavailable(adapterType, "there is none that works in %s or %s%s; add one with: adapter-host install BINARY", f.dir, f.fallback, &skipped)
}

func unavailable(adapterType, format string, args ...any) error {
	return fmt.Errorf("%w for the type %q: %s", ErrUnavailable, adapterType, fmt.Sprintf(format, args...))
}
