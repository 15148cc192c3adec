package host

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/launch"
)

const (
	// A plugin that misses two of these checks in a row is frozen, and is killed so that its callers get an answer.
	livenessInterval = 5 * time.Second
	livenessTimeout  = 10 * time.Second
)

// fleet owns the plugin processes. Nothing waits for a plugin while holding mu: each launch and exit is a goroutine
// that takes the lock afterwards and calls reconcile.
type fleet struct {
	dir, fallback adapterdir.Dir
	logger        hclog.Logger
	startTimeout  time.Duration
	ctx           context.Context
	stop          context.CancelFunc
	workers       sync.WaitGroup
	scanning      sync.Mutex

	mu         sync.Mutex
	candidates []*candidate
	pins       map[string]adapterdir.Pin
	// active has a key for each type in use; the value is nil while no plugin serves it.
	active map[string]*instance
	// waiting counts the callers that wait for a plugin of each type.
	waiting   map[string]int
	instances map[*instance]struct{}
	// changed is closed and replaced whenever waiting callers should look again.
	changed chan struct{}
}

func newFleet(dir, fallback adapterdir.Dir, options Options) *fleet {
	f := &fleet{
		dir:          dir,
		fallback:     fallback,
		logger:       options.Logger,
		startTimeout: options.StartTimeout,
		active:       map[string]*instance{},
		waiting:      map[string]int{},
		instances:    map[*instance]struct{}{},
		changed:      make(chan struct{}),
	}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.workers.Go(f.watch)
	return f
}

func (f *fleet) close() {
	f.mu.Lock()
	f.stop()
	for plugin := range f.instances {
		f.retire(plugin)
	}
	f.mu.Unlock()
	f.workers.Wait()
}

// acquire returns the active plugin of a type, waiting for one to start if need be. It stays alive until release.
func (f *fleet) acquire(ctx context.Context, adapterType string) (*instance, error) {
	if err := adapterdir.CheckType(adapterType); err != nil {
		return nil, unavailable(adapterType, "%v", err)
	}
	f.mu.Lock()
	plugin := f.active[adapterType]
	if plugin != nil {
		plugin.users++
		f.mu.Unlock()
		return plugin, nil
	}
	f.waiting[adapterType]++
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.waiting[adapterType]--
		f.forgetIfUnknown(adapterType)
	}()
	// What was installed a moment ago must count.
	since := time.Now()
	f.scan(adapterType)
	err := f.await(ctx, func() (done bool, err error) {
		plugin, err = f.activate(adapterType, since)
		if plugin != nil {
			plugin.users++
		}
		return plugin != nil, err
	})
	return plugin, err
}

// await calls check with the lock held, now and after each change, until it is done or fails.
func (f *fleet) await(ctx context.Context, check func() (done bool, err error)) error {
	for {
		f.mu.Lock()
		done, err := check()
		changed := f.changed
		f.mu.Unlock()
		if done || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-f.ctx.Done():
			return ErrClosed
		}
	}
}

func (f *fleet) release(plugin *instance, disconnected bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	plugin.users--
	if disconnected {
		// The process may still be alive, but a connection cannot be made again.
		f.lose(plugin)
	} else if !plugin.stopping {
		plugin.candidate.failures = 0
	}
	if plugin.users == 0 && !f.isActive(plugin) {
		f.retire(plugin)
	}
}

func (f *fleet) isActive(plugin *instance) bool {
	return f.active[plugin.Description.Type] == plugin
}

// reconcile moves each type in use to its best plugin, ends the processes that have no purpose left, and wakes waiters.
func (f *fleet) reconcile() {
	for _, c := range f.candidates {
		// An unknown file may be the best release of any type, and a failed one may have recovered.
		if !c.fallback && (c.release == nil || c.failure != nil) {
			f.launch(c, false)
		}
	}
	for adapterType := range f.active {
		_, _ = f.activate(adapterType, time.Time{})
		f.forgetIfUnknown(adapterType)
	}
	for plugin := range f.instances {
		// One that was started only to be identified may yet be chosen.
		if plugin.users == 0 && !f.isActive(plugin) && (plugin.wasActive || time.Since(plugin.readyAt) > 2*identifyWait) {
			f.retire(plugin)
		}
	}
	close(f.changed)
	f.changed = make(chan struct{})
}

// launch starts a candidate in the background, unless it is unfit, up, on its way or backing off.
func (f *fleet) launch(c *candidate, runWaiting bool) {
	if c.Problem != nil || c.running != nil || c.launching() || c.untilDue(runWaiting, time.Now()) > 0 ||
		f.ctx.Err() != nil {
		return
	}
	c.launchingSince = time.Now()
	spec := launch.Spec{
		Path:        c.Path,
		SHA256:      c.Record.SHA256,
		AdaptersDir: string(f.dir),
		Replaceable: !c.fallback,
		Timeout:     f.startTimeout,
		Logger:      f.logger,
	}
	f.workers.Go(func() {
		started, err := launch.Start(f.ctx, spec)
		if plugin := f.launched(c, started, err); plugin != nil {
			f.monitor(plugin)
		} else if started != nil {
			started.Stop()
		}
	})
}

func (f *fleet) launched(c *candidate, started *launch.Plugin, err error) *instance {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil {
		return nil
	}
	defer f.reconcile()
	c.launchingSince = time.Time{}
	wasUnknown := c.release == nil
	if err == nil {
		err = c.identify(started)
	}
	if err != nil {
		if c.failure == nil {
			f.logger.Warn("skipping a plugin", "path", c.Path, "reason", err.Error())
		}
		c.fail(err)
		return nil
	}
	if wasUnknown && !c.fallback {
		f.workers.Go(f.saveDescribed)
	}
	c.running = &instance{Plugin: started, candidate: c, readyAt: time.Now()}
	f.instances[c.running] = struct{}{}
	return c.running
}

// monitor watches a process until it ends.
func (f *fleet) monitor(plugin *instance) {
	for missed := 0; ; {
		select {
		case <-plugin.Exited():
			f.mu.Lock()
			defer f.mu.Unlock()
			f.lose(plugin)
			delete(f.instances, plugin)
			return
		case <-time.After(livenessInterval):
		}
		ctx, cancel := context.WithTimeout(f.ctx, livenessTimeout)
		missed++
		if _, err := plugin.Adapter.Describe(ctx); err == nil {
			missed = 0
		} else if missed == 2 {
			f.logger.Error("killing a plugin that does not answer", "path", plugin.candidate.Path)
			plugin.Kill()
		}
		cancel()
	}
}

// lose takes a plugin that died or disconnected out of service.
func (f *fleet) lose(plugin *instance) {
	if plugin.stopping {
		return
	}
	f.logger.Warn("lost a plugin", "path", plugin.candidate.Path, "lastWords", plugin.LastWords())
	plugin.candidate.fail(nil)
	f.retire(plugin)
	f.reconcile()
}

func (f *fleet) retire(plugin *instance) {
	if plugin.stopping {
		return
	}
	plugin.stopping = true
	plugin.candidate.running = nil
	if f.isActive(plugin) {
		f.active[plugin.Description.Type] = nil
	}
	f.workers.Go(plugin.Stop)
}
