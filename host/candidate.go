package host

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
)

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
