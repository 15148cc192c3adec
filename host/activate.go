package host

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
)

// activate carries out the choice for a type. It returns neither a plugin nor an error while that depends on a launch.
func (f *fleet) activate(adapterType string, waitingSince time.Time) (*instance, error) {
	pin := f.pins[adapterType]
	if pin.Problem != nil {
		f.active[adapterType] = nil
		return nil, unavailable(adapterType, "%v; set it again with: adapter-host use %s VERSION", pin.Problem, adapterType)
	}
	s := situation{
		adapterType: adapterType, pin: pin.Release, candidates: f.candidates, current: f.active[adapterType],
		waitingSince: waitingSince, now: time.Now(),
	}
	chosen := choose(s)
	for _, c := range chosen.launch {
		f.launch(c, !waitingSince.IsZero())
	}
	plugin := chosen.serve
	f.active[adapterType] = plugin
	if plugin != nil && plugin != s.current {
		plugin.wasActive = true
		f.logger.Info("using a plugin", "type", adapterType, "version", plugin.Description.Version, "protocol", plugin.Protocol, "path", plugin.candidate.Path)
	}
	if chosen.noneWorks {
		return nil, f.explainNone(s)
	}
	return plugin, nil
}

// forgetIfUnknown stops watching the directory for a type that no file is known to have and nobody waits for.
func (f *fleet) forgetIfUnknown(adapterType string) {
	known := slices.ContainsFunc(f.candidates, func(c *candidate) bool { return c.Record.Type == adapterType })
	if !known && f.active[adapterType] == nil && f.waiting[adapterType] == 0 {
		delete(f.active, adapterType)
		delete(f.waiting, adapterType)
	}
}

func (f *fleet) explainNone(s situation) error {
	var skipped strings.Builder
	for _, c := range s.possible() {
		reason := c.skipped()
		if _, notItsFault := errors.AsType[launch.SetupError](reason); notItsFault {
			return unavailable(s.adapterType, "%s could not be started: %v", c.Path, reason)
		}
		if reason != nil {
			fmt.Fprintf(&skipped, " (skipped %s: %v)", c.Path, reason)
		}
	}
	if s.pin != nil {
		return unavailable(s.adapterType, "it is pinned to %s, and %s has no working plugin of that version%s; install it, or run: adapter-host use %s latest",
			s.pin, f.dir, &skipped, s.adapterType)
	}
	return unavailable(s.adapterType, "there is none that works in %s or %s%s; add one with: adapter-host install BINARY", f.dir, f.fallback, &skipped)
}

func unavailable(adapterType, format string, args ...any) error {
	return fmt.Errorf("%w for the type %q: %s", ErrUnavailable, adapterType, fmt.Sprintf(format, args...))
}
