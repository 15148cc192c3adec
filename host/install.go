package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Install copies a plugin binary into the adapters directory in one step, and records its SHA-256, which is checked at
// every launch. It starts the binary first, and refuses one that this host cannot talk to. Live hosts pick it up.
func (h *Host) Install(ctx context.Context, binary string) (Plugin, error) {
	if err := h.checkDir(); err != nil {
		return Plugin{}, err
	}
	if info, err := os.Stat(binary); err == nil && !info.Mode().IsRegular() {
		return Plugin{}, fmt.Errorf("%s is not a file; name the plugin binary", binary)
	}
	source, err := os.Open(binary)
	if err != nil {
		return Plugin{}, err
	}
	defer source.Close()
	staged, err := adapterdir.Stage(string(h.dir), source, 0o755)
	if err != nil {
		return Plugin{}, err
	}
	defer os.Remove(staged)

	var c candidate
	if c.Record.SHA256, err = adapterdir.Checksum(binary); err != nil {
		return Plugin{}, err
	}
	plugin, err := launch.Start(ctx, launch.Spec{
		Path:        staged,
		SHA256:      c.Record.SHA256,
		AdaptersDir: string(h.dir),
		Replaceable: true,
		Timeout:     h.options.StartTimeout,
		Logger:      h.options.Logger,
	})
	if err == nil {
		plugin.Stop()
		err = c.identify(plugin)
	}
	if err != nil {
		return Plugin{}, fmt.Errorf("%s was not installed: %w", binary, err)
	}
	path, err := h.dir.Add(staged, c.Record)
	return Plugin{
		Path:     path,
		Type:     c.Record.Type,
		Version:  c.Record.Version,
		Protocol: c.protocol,
		SHA256:   c.Record.SHA256,
	}, err
}

// checkDir refuses to fill a directory that hosts would then not trust. Root may fill another user's.
func (h *Host) checkDir() error {
	info, err := os.Stat(string(h.dir))
	if errors.Is(err, fs.ErrNotExist) || err == nil && os.Geteuid() == 0 && info.Mode()&0o022 == 0 {
		return nil
	}
	return shared.CheckTrusted(string(h.dir))
}

// Use pins a type to a release that is present and works, for every host of the directory. "latest" removes the pin.
func (h *Host) Use(ctx context.Context, adapterType, release string) error {
	if err := adapterdir.CheckType(adapterType); err != nil {
		return err
	}
	if release == "latest" {
		return h.unpin(ctx, adapterType)
	}
	wanted, err := version.NewSemver(release)
	if err != nil {
		return fmt.Errorf(`%q is neither a version such as 1.2.3 nor "latest"`, release)
	}
	matches := func(record adapterdir.Record) bool {
		found, err := record.Release()
		return err == nil && record.Type == adapterType && found.Equal(wanted)
	}
	// An installed binary worked then, and need not be started if it is still the same.
	if slices.ContainsFunc(h.dir.Files(), func(file adapterdir.File) bool {
		if file.Problem != nil || !matches(file.Record) {
			return false
		}
		checksum, err := adapterdir.Checksum(file.Path)
		return err == nil && checksum == file.Record.SHA256
	}) {
		return h.dir.SetPin(adapterType, wanted)
	}
	plugins, err := h.Plugins(ctx)
	if err != nil {
		return err
	}
	reason := "it is not in " + string(h.dir)
	for _, plugin := range plugins {
		if !matches(adapterdir.Record{Type: plugin.Type, Version: plugin.Version}) {
			continue
		}
		if plugin.Skipped == "" {
			return h.dir.SetPin(adapterType, wanted)
		}
		reason = plugin.Skipped
	}
	return fmt.Errorf("cannot use %s %s: %s (adapter-host list shows what there is)", adapterType, release, reason)
}

func (h *Host) unpin(ctx context.Context, adapterType string) error {
	if _, pinned := h.dir.Pin(adapterType); pinned {
		return h.dir.SetPin(adapterType, nil)
	}
	plugins, err := h.Plugins(ctx)
	if err == nil && !slices.ContainsFunc(plugins, func(p Plugin) bool { return p.Type == adapterType }) {
		return fmt.Errorf("there is no plugin of the type %s (adapter-host list shows what there is)", adapterType)
	}
	return err
}

// Remove deletes a release from the adapters directory, unless it is pinned. Live hosts move to the next one, and its
// runs in flight finish.
func (h *Host) Remove(ctx context.Context, adapterType, release string) error {
	wanted, err := version.NewSemver(release)
	if err != nil {
		return fmt.Errorf("%q is not a version such as 1.2.3", release)
	}
	plugins, err := h.Plugins(ctx)
	if err != nil {
		return err
	}
	err = fmt.Errorf("%s %s is not in %s (adapter-host list shows what there is)", adapterType, release, h.dir)
	for _, plugin := range plugins {
		found, invalid := version.NewSemver(plugin.Version)
		if invalid != nil || plugin.Type != adapterType || !found.Equal(wanted) || plugin.Fallback {
			continue
		}
		if plugin.Pinned {
			return fmt.Errorf("%s is pinned to %s; first run: adapter-host use %[1]s latest", adapterType, release)
		}
		if err = h.dir.Remove(plugin.Path); err != nil {
			break
		}
	}
	return err
}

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
		f.logger.Info("using a plugin", "type", adapterType, "version", plugin.Description.Version, "protocol",
			plugin.Protocol, "path", plugin.candidate.Path)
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
		return unavailable(s.adapterType,
			"it is pinned to %s, and %s has no working plugin of that version%s; install it, or run: adapter-host use %s latest",
			s.pin, f.dir, &skipped, s.adapterType)
	}
	return unavailable(s.adapterType, "there is none that works in %s or %s%s; add one with: adapter-host install BINARY",
		f.dir, f.fallback, &skipped)
}

func unavailable(adapterType, format string, args ...any) error {
	return fmt.Errorf("%w for the type %q: %s", ErrUnavailable, adapterType, fmt.Sprintf(format, args...))
}
