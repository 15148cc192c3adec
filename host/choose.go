package host

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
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
	if current != nil && isOverwritten(current.candidate, s.candidates) &&
		(best == nil || !best.outranks(current.candidate)) {
		return choice{serve: current}
	}
	identifying := slices.ContainsFunc(possible, func(c *candidate) bool {
		return c.release == nil && c.failures == 0 && c.launching() && !c.fallback &&
			s.now.Sub(c.launchingSince) < identifyWait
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
	if len(toLaunch) > 0 ||
		slices.ContainsFunc(possible, func(c *candidate) bool { return c.launching() && c.failures == 0 }) {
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

// mayHaveBeenKilled gives one that is known to be the right plugin a second of attempts, and a few however slow they
// are.
func (s situation) mayHaveBeenKilled(c *candidate) bool {
	const few = 3
	_, needsMending := errors.AsType[launch.SetupError](c.failure)
	return c.release != nil && (c.failedAt.Before(s.waitingSince.Add(time.Second)) || c.failures <= few && !needsMending)
}

const (
	// identifyWait is how long a first run waits for an unknown file to say what it is, when another could serve it.
	identifyWait = time.Second

	// A plugin that keeps failing is started ever more rarely; sooner when a run is waiting for it.
	firstWaitingBackoff, maxWaitingBackoff = 100 * time.Millisecond, 5 * time.Second
	firstIdleBackoff, maxIdleBackoff       = time.Second, 5 * time.Minute
)

// candidate is one content of one plugin file. A file that changes becomes a new candidate. The fleet's lock guards it.
type candidate struct {
	adapterdir.File
	fallback bool
	// release is nil until a record or a launch has said what the file is.
	release  *version.Version
	protocol int

	running        *instance
	launchingSince time.Time // when the launch under way began, or zero
	// failure is why the last launch failed. failures counts such launches, and crashes, since the last good call.
	failure  error
	failures int
	failedAt time.Time
}

// instance is a candidate's process.
type instance struct {
	*launch.Plugin
	candidate *candidate
	readyAt   time.Time
	users     int
	// wasActive is true once it has been chosen to serve its type.
	wasActive, stopping bool
}

func (c *candidate) launching() bool {
	return !c.launchingSince.IsZero()
}

// mayBe reports whether the file is, or could turn out to be, a release that the type can use.
func (c *candidate) mayBe(adapterType string, pin *version.Version) bool {
	return c.release == nil || c.Record.Type == adapterType && (pin == nil || pin.Equal(c.release))
}

func (c *candidate) usable() bool {
	return c.release != nil && c.Problem == nil && c.failure == nil
}

// skipped returns why the file is not used, or nil.
func (c *candidate) skipped() error {
	if c.Problem != nil {
		return c.Problem
	}
	return c.failure
}

// outranks prefers the higher release, then the one that a checksum vouches for.
func (c *candidate) outranks(other *candidate) bool {
	if other == nil {
		return true
	}
	order := c.release.Compare(other.release)
	return order > 0 || order == 0 && c.Record.SHA256 != "" && other.Record.SHA256 == ""
}

// untilDue returns how long the next launch must still wait.
func (c *candidate) untilDue(runWaiting bool, now time.Time) time.Duration {
	const maxDoublings = 16
	var backoff time.Duration
	switch {
	case runWaiting && c.failures > 1:
		backoff = min(firstWaitingBackoff<<min(c.failures-2, maxDoublings), maxWaitingBackoff)
	case !runWaiting && c.failures > 0:
		backoff = min(firstIdleBackoff<<min(c.failures-1, maxDoublings), maxIdleBackoff)
	}
	return backoff - now.Sub(c.failedAt)
}

func (c *candidate) fail(err error) {
	c.failures++
	c.failedAt = time.Now()
	if _, permanent := errors.AsType[launch.UnfitError](err); permanent {
		c.Problem = err
	} else {
		c.failure = err
	}
}

// identify takes what a launched plugin says of itself.
func (c *candidate) identify(plugin *launch.Plugin) error {
	said := adapterdir.Record{Type: plugin.Description.Type, Version: plugin.Description.Version, SHA256: c.Record.SHA256}
	release, err := said.Release()
	if err != nil {
		return launch.UnfitError(fmt.Sprintf("it describes itself wrongly: %v", err))
	}
	c.Record, c.release, c.protocol, c.failure = said, release, plugin.Protocol, nil
	return nil
}
