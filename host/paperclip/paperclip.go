// Package paperclip connects a host to a Paperclip server. Paperclip loads only Node packages, so a small one, the
// bridge, starts "adapter-host serve" and relays each call to Serve. Install puts that package in place.
package paperclip

import (
	"context"
	"io"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/install"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/serve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Serve answers the bridge's frames, which docs/architecture.md specifies, until in ends or ctx is done. Then it
// cancels the runs in flight and waits for them. Runs with surviveRestart outlast the end of in. It also finishes the
// deliveries that dead hosts of the directory have left. In a systemd service, it moves this process to a scope of its
// own.
func Serve(ctx context.Context, h *host.Host, adapterType string, in io.Reader, out io.Writer) error {
	adapter := h.Adapter(adapterType)
	return serve.Serve(ctx, adapter, registryOf(adapter), in, out)
}

// Installation names a Paperclip server on this machine, and the adapter's place in it.
type Installation struct {
	// URL is the server's, such as http://127.0.0.1:3100.
	URL string
	// APIKey belongs to an instance admin. A server in local mode needs none.
	APIKey string
	// Type is the adapter's name in Paperclip. "process" replaces the built-in adapter. The plugin of that type
	// serves it if Dir has one, and otherwise the process adapter does.
	Type string
	// Dir is the adapters directory. Empty means the default.
	Dir string
	// Progress gets a line for each step.
	Progress io.Writer
	// Force lets Uninstall go on although there is a policy or a confined agent, which then lose their effect.
	Force bool
}

// Install puts the adapter package and its plugin into the adapters directory, registers the package with the server
// and tests it there. binDir holds the two binaries. Installing again upgrades; runs in flight finish on the old
// version.
func (in Installation) Install(ctx context.Context, binDir string) error {
	return install.Target(in).Install(ctx, binDir)
}

// Uninstall reverses Install, and names the agents that fall back to Paperclip's built-in adapter.
func (in Installation) Uninstall(ctx context.Context) error {
	return install.Target(in).Uninstall(ctx)
}

// Pack writes a self-contained adapter package to dir, and calls no server.
func (in Installation) Pack(ctx context.Context, binDir, dir string) error {
	return install.Target(in).Pack(ctx, binDir, dir)
}

// TypeStatus is how an adapter type stands in a server.
type TypeStatus struct {
	// Type is the adapter's name in Paperclip.
	Type string `json:"type"`
	// Plugin and Version are those of the plugin that new runs use. They are empty if there is none.
	Plugin  string `json:"plugin,omitempty"`
	Version string `json:"version,omitempty"`
	Agents  int    `json:"agents"`
	// FallenBack is true when Paperclip runs the type's agents on its built-in adapter.
	FallenBack bool `json:"fallenBack"`
	// Problem says what is wrong and what to do, or is empty.
	Problem string `json:"problem,omitempty"`
	// Checks say what runs can rely on there, and what needs a person. A type with a Problem has none.
	Checks []shared.Check `json:"checks,omitempty"`
}

// Status lists every installed type, whatever Type is, and any that agents have and the server lacks.
func (in Installation) Status(ctx context.Context) ([]TypeStatus, error) {
	found, err := install.Target(in).Status(ctx)
	all := make([]TypeStatus, len(found))
	for i, status := range found {
		all[i] = TypeStatus(status)
	}
	return all, err
}
