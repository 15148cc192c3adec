// Package host loads adapter plugins and runs requests on them. It finds the plugins in a directory, verifies and
// launches them, negotiates a protocol, restarts those that crash, and swaps versions while runs are in flight.
package host

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// An error of an adapter's method wraps one of these when nothing was run.
var (
	// ErrUnavailable means that no plugin could serve the adapter type.
	ErrUnavailable = errors.New("no usable plugin")
	// ErrClosed means that Close has been called.
	ErrClosed = errors.New("the host is closed")
)

const (
	defaultDrainTimeout = 15 * time.Second
	killTimeout         = 2 * time.Second
)

// Options configure a Host. The zero value works.
type Options struct {
	// Dir is the adapters directory. The default is shared.DefaultAdaptersDir.
	Dir string
	// FallbackDir has the plugins for types that Dir cannot serve. The default is the directory of this program.
	FallbackDir string
	// Secrets resolves the secret_ref values in a config's env. Without it, a run that has one is refused.
	Secrets SecretResolver
	// Logger gets the host's and the plugins' log lines, and at the level info one for each run's start and end. The
	// default discards them.
	Logger hclog.Logger
	// DrainTimeout is how long each step of Close may take. The default is 15 seconds.
	DrainTimeout time.Duration
	// StartTimeout is how long a plugin may take for its handshake. The default is 10 seconds.
	StartTimeout time.Duration
	// Attach is the address that a plugin started with -debug printed. That plugin then serves its type.
	Attach string
}

// Host serves requests from plugins. It is safe for concurrent use, and must be closed.
type Host struct {
	options Options
	dir     adapterdir.Dir
	fleet   *fleet
	runs    *runs.Registry

	// Close cancels the calls in flight through cancelled, and then kills them through killed.
	cancelled, killed context.Context
	cancel, kill      context.CancelFunc
	closeOnce         sync.Once

	mu      sync.Mutex
	closing bool
	calls   sync.WaitGroup
}

// New returns a host. Plugins start when they are first needed.
func New(options Options) (*Host, error) {
	dir, err := adapterdir.Open(options.Dir)
	if err != nil {
		return nil, err
	}
	if self, err := os.Executable(); err == nil && options.FallbackDir == "" {
		self, _ = filepath.EvalSymlinks(self)
		options.FallbackDir = filepath.Dir(self)
	}
	fallback, err := adapterdir.Open(cmp.Or(options.FallbackDir, string(dir)))
	if err != nil {
		return nil, err
	}
	if options.Logger == nil {
		options.Logger = hclog.NewNullLogger()
	}
	h := &Host{options: options, dir: dir, fleet: newFleet(dir, fallback, options), runs: runs.New(dir, options.Logger)}
	h.cancelled, h.cancel = context.WithCancel(context.Background())
	h.killed, h.kill = context.WithCancel(context.Background())
	return h, nil
}

// Adapter returns the adapter of a type, such as "process". Each call on it goes to the version that is active then.
func (h *Host) Adapter(adapterType string) shared.Adapter {
	return &hostedAdapter{host: h, adapterType: adapterType}
}

// Close refuses new calls and ends the plugins. Runs in flight get DrainTimeout to finish; then they are cancelled and
// get DrainTimeout again; then they are killed. Close returns even if a plugin or a sink is stuck.
func (h *Host) Close() {
	h.closeOnce.Do(func() {
		h.mu.Lock()
		h.closing = true
		h.mu.Unlock()
		drained := make(chan struct{})
		go func() {
			h.calls.Wait()
			close(drained)
		}()
		wait := func(limit time.Duration) {
			select {
			case <-drained:
			case <-time.After(limit):
			}
		}
		drainTimeout := cmp.Or(h.options.DrainTimeout, defaultDrainTimeout)
		wait(drainTimeout)
		h.cancel()
		wait(drainTimeout)
		h.kill()
		wait(killTimeout)
		h.runs.Close()
		h.fleet.close()
	})
}

// begin admits a call. The context that it returns also ends when Close cancels the runs.
func (h *Host) begin(ctx context.Context) (_ context.Context, end func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closing {
		return nil, nil, ErrClosed
	}
	h.calls.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(h.cancelled, func() { cancel(ErrClosed) })
	return ctx, func() {
		detach()
		cancel(nil)
		h.calls.Done()
	}, nil
}

// State returns what an agent with "state": true has kept under Paperclip. It is empty at first.
func (h *Host) State(agentID string) ([]byte, error) {
	return adapterdir.AgentState{Dir: h.runs.Dir(), ID: agentID}.Read()
}

// SetState replaces that in one step. It fails while a run of the agent is under way.
func (h *Host) SetState(agentID string, data []byte) error {
	if _, err := h.runs.PrivateDir(); err != nil && os.Geteuid() != 0 {
		return err
	}
	return adapterdir.AgentState{Dir: h.runs.Dir(), ID: agentID}.Set(data)
}
