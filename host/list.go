package host

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
)

// Plugin is a plugin file, as a host sees it.
type Plugin struct {
	Path string `json:"path"`
	// Type and Version are empty when the file never said what it is.
	Type    string `json:"type,omitempty"`
	Version string `json:"version,omitempty"`
	// Protocol is the negotiated version, or 0 if there is none.
	Protocol int `json:"protocol,omitempty"`
	// SHA256 is the checksum recorded by Install, and is empty for a file that was only copied in.
	SHA256 string `json:"sha256,omitempty"`
	// Active is true for the plugin that new runs of its type use.
	Active bool `json:"active"`
	Pinned bool `json:"pinned"`
	// Fallback is true for a file in Options.FallbackDir.
	Fallback bool `json:"fallback"`
	// Skipped says why the file cannot be used.
	Skipped string `json:"skipped,omitempty"`
}

// Plugins starts every plugin file that has not been tried yet, and lists them by type, highest release first. A pin
// that no plugin satisfies is listed too, under the pin's own path.
func (h *Host) Plugins(ctx context.Context) ([]Plugin, error) {
	ctx, end, err := h.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer end()
	f := h.fleet
	types, err := f.survey(ctx)
	if err != nil {
		return nil, err
	}
	var brokenPins []Plugin
	for _, adapterType := range types {
		plugin, err := f.acquire(ctx, adapterType)
		pin, pinned := f.dir.Pin(adapterType)
		switch {
		case err == nil:
			f.release(plugin, false)
		case !errors.Is(err, ErrUnavailable):
			return nil, err
		case pinned:
			brokenPins = append(brokenPins, Plugin{Path: pin.Path, Type: adapterType, Pinned: true, Skipped: err.Error()})
		}
	}
	return append(f.list(), brokenPins...), nil
}

// survey waits until every file has been launched once, and returns the types that files and pins name.
func (f *fleet) survey(ctx context.Context) ([]string, error) {
	f.scan()
	types := map[string]bool{}
	for _, adapterType := range f.dir.PinnedTypes() {
		types[adapterType] = true
	}
	err := f.await(ctx, func() (bool, error) {
		done := true
		for _, c := range f.candidates {
			if c.protocol == 0 && c.skipped() == nil {
				f.launch(c, true)
				done = false
			} else if c.usable() {
				types[c.Record.Type] = true
			}
		}
		return done, nil
	})
	return slices.Sorted(maps.Keys(types)), err
}

func (f *fleet) list() []Plugin {
	f.mu.Lock()
	defer f.mu.Unlock()
	candidates := slices.Clone(f.candidates)
	for _, plugin := range f.active {
		// One whose file was overwritten is still serving.
		if plugin != nil && !slices.Contains(candidates, plugin.candidate) {
			candidates = append(candidates, plugin.candidate)
		}
	}
	slices.SortStableFunc(candidates, func(a, b *candidate) int {
		if a.release == nil || b.release == nil {
			return cmp.Compare(b.Record.Type, a.Record.Type) // Unknown files go last.
		}
		return cmp.Or(cmp.Compare(a.Record.Type, b.Record.Type), b.release.Compare(a.release))
	})
	plugins := make([]Plugin, len(candidates))
	for i, c := range candidates {
		pin := f.pins[c.Record.Type].Release
		plugins[i] = Plugin{
			Path: c.Path, Type: c.Record.Type, Version: c.Record.Version, Protocol: c.protocol, SHA256: c.Record.SHA256,
			Active: c.running != nil && f.isActive(c.running), Pinned: pin != nil && pin.Equal(c.release), Fallback: c.fallback,
		}
		if reason := c.skipped(); reason != nil {
			plugins[i].Skipped = reason.Error()
		}
	}
	return plugins
}
