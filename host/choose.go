package host

import (
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
)

// maxRetryWait is how long a run waits for another attempt at a plugin that would not start.
const maxRetryWait = 2 * time.Second

// situation is all that the choice of a type's plugin depends on.
type situation struct {
	adapterType string
	pin         *version.Version
	candidates  []*candidate
	// current serves the type now, and may be nil.
	current *instance
	// waitingSince is when a caller began to wait, or zero if none is.
	waitingSince, now time.Time
}

// choice says what to do. With neither a plugin to serve nor noneWorks, callers wait for a launch.
type choice struct {
	serve     *instance
	launch    []*candidate
	noneWorks bool
}

// choose decides which plugin serves a type, and which files to start. It changes nothing.
func choose(s situation) choice {
	current, possible := s.current, s.possible()
	if current != nil && !current.candidate.mayBe(s.adapterType, s.pin) {
		current = nil
	}
	best := bestOf(possible, false)
	if current != nil && isOverwritten(current.candidate, s.candidates) && (best == nil || !best.outranks(current.candidate)) {
		return choice{serve: current}
	}
	identifying := slices.ContainsFunc(possible, func(c *candidate) bool {
		return c.release == nil && c.failures == 0 && c.launching() && !c.fallback && s.now.Sub(c.launchingSince) < identifyWait
	})
	var toLaunch []*candidate
	if best == nil && !identifying {
		best, toLaunch = bestOf(possible, true), unidentifiedFallbacks(possible)
	}
	switch {
	case best != nil && best.running == nil:
		return choice{serve: current, launch: append(toLaunch, best)}
	case identifying && (current == nil || best == nil):
		return choice{serve: current}
	case best != nil:
		return choice{serve: best.running, launch: toLaunch}
	}
	toLaunch = append(toLaunch, s.retries(possible)...)
	if len(toLaunch) > 0 || slices.ContainsFunc(possible, func(c *candidate) bool { return c.launching() && c.failures == 0 }) {
		return choice{serve: current, launch: toLaunch}
	}
	return choice{noneWorks: true}
}

// possible lists the files that are, or could turn out to be, a release that the type can use.
func (s situation) possible() []*candidate {
	return slices.DeleteFunc(slices.Clone(s.candidates), func(c *candidate) bool { return !c.mayBe(s.adapterType, s.pin) })
}

func bestOf(candidates []*candidate, fallback bool) (best *candidate) {
	for _, c := range candidates {
		if c.fallback == fallback && c.usable() && c.outranks(best) {
			best = c
		}
	}
	return best
}

func unidentifiedFallbacks(candidates []*candidate) (found []*candidate) {
	for _, c := range candidates {
		if c.fallback && c.release == nil && c.failures == 0 && c.Problem == nil {
			found = append(found, c)
		}
	}
	return found
}

// isOverwritten reports whether a candidate's file now holds something that is not, or not yet, a working plugin.
func isOverwritten(old *candidate, candidates []*candidate) bool {
	return !old.fallback && slices.ContainsFunc(candidates, func(c *candidate) bool {
		return c != old && c.Path == old.Path && (!c.usable() || c.protocol == 0 && c.release.Equal(old.release))
	})
}

// retries lists the failed candidates that get another attempt for a waiting caller.
func (s situation) retries(possible []*candidate) (due []*candidate) {
	for _, c := range possible {
		deserving := c.failedAt.Before(s.waitingSince) || s.mayHaveBeenKilled(c)
		if c.failures > 0 && c.Problem == nil && deserving && c.untilDue(true, s.now) <= maxRetryWait {
			due = append(due, c)
		}
	}
	return due
}

// mayHaveBeenKilled gives one that is known to be the right plugin a second of attempts, and a few however slow they are.
func (s situation) mayHaveBeenKilled(c *candidate) bool {
	const few = 3
	_, needsMending := errors.AsType[launch.SetupError](c.failure)
	return c.release != nil && (c.failedAt.Before(s.waitingSince.Add(time.Second)) || c.failures <= few && !needsMending)
}
