// Package serve answers the bridge's frames, which docs/architecture.md specifies, from an adapter.
package serve

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/service"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// quietPeriod is how long after its last call the server gives its spare memory back.
const quietPeriod = 2 * time.Second

// leaseLost ends the reason with which Paperclip aborts a run that it has marked as interrupted, as it does when it
// shuts down.
const leaseLost = "lease lost"

var (
	errAborted  = errors.New("Paperclip asked for it") //nolint:staticcheck // It starts with a name.
	errLetGo    = errors.New("the server is shutting down, or has lost the run")
	errShutdown = errors.New("adapter-host was told to stop")
)

type server struct {
	// bridgeAlive ends with the input.
	bridgeAlive context.Context
	tasks       task.Runner
	out         frameWriter
	running     sync.WaitGroup
	quiet       *time.Timer
	publicURL   publicProbe
	place       service.Place
	// ownFiles are those of the adapter's package, which no sandbox may write.
	ownFiles []string

	mu    sync.Mutex
	calls map[uint64]*call
}

// call is one request of the bridge, from its frame to its result.
type call struct {
	*server
	id     uint64
	cancel context.CancelCauseFunc
	// watched ends when Paperclip has died or has let go of the call. That cancels it, unless outlive was called first.
	watched context.Context
	letGo   context.CancelCauseFunc
	outlive func() bool
	lasts   bool
	window  *window
}

// Serve works until in ends or ctx is done. Then it cancels the runs in flight, and returns once every call that it
// began has its answer. A run with surviveRestart is cancelled only by ctx.
func Serve(ctx context.Context, adapter shared.Adapter, registry *runs.Registry, in io.Reader, out io.Writer) error {
	alive, stopRuns := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopRuns(nil)
	defer context.AfterFunc(ctx, func() { stopRuns(errShutdown) })()
	bridgeAlive, loseBridge := context.WithCancelCause(context.Background())
	defer loseBridge(errShutdown)
	s := &server{
		place: service.Enter(filepath.Dir(registry.Dir())), ownFiles: packageFiles(),
		bridgeAlive: bridgeAlive, tasks: task.Runner{Adapter: adapter, Runs: registry, Connected: bridgeAlive, Alive: alive},
		out: frameWriter{out: out}, calls: map[uint64]*call{}, quiet: time.AfterFunc(quietPeriod, freeMemory),
	}
	defer s.quiet.Stop()
	s.tasks.Resume()
	s.tasks.Watch()
	// Never touched, this takes no memory. It makes the collector wait for more than a few runs' garbage.
	defer runtime.KeepAlive(make([]byte, 8<<20))
	ended := make(chan error, 1)
	go func() {
		reader := bufio.NewReaderSize(in, 64<<10)
		for {
			f, err := readFrame(reader)
			if err != nil {
				ended <- err
				return
			}
			s.dispatch(alive, f)
		}
	}()
	var err error
	select {
	case err = <-ended:
		loseBridge(errShutdown)
	case <-alive.Done():
	}
	s.mu.Lock()
	for _, c := range s.calls {
		c.window.open()
	}
	s.mu.Unlock()
	s.running.Wait()
	s.out.close()
	s.tasks.Wait()
	if errors.Is(err, errBadHeader) || errors.Is(err, bufio.ErrBufferFull) {
		return errBadHeader
	}
	return nil
}

// packageFiles returns the Node package that this program is in. For one from npm it is the whole folder that npm
// fills.
func packageFiles() []string {
	self, _ := os.Executable() // Without it, no package is known.
	dir := filepath.Dir(filepath.Dir(self))
	if above, _, isFromNPM := strings.Cut(filepath.ToSlash(dir), "/node_modules/"); isFromNPM {
		dir = filepath.FromSlash(above)
	}
	if _, err := os.Stat(filepath.Join(dir, "package.json")); err != nil {
		return nil
	}
	return []string{dir}
}

func freeMemory() {
	runtime.GC() // Pooled buffers outlast one collection.
	debug.FreeOSMemory()
}

// dispatch never waits for a run, so that one run cannot stall another.
func (s *server) dispatch(ctx context.Context, f frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.calls[f.id]
	switch {
	case f.kind == "cancel" && c != nil && bytes.HasSuffix(f.payload, []byte(leaseLost)):
		c.letGo(errLetGo)
	case f.kind == "cancel" && c != nil:
		c.cancel(errAborted)
	case f.kind == "ack" && c != nil:
		consumed, _ := strconv.ParseInt(string(f.payload), 10, 32)
		c.window.grant(consumed)
	case f.kind == "cancel", f.kind == "ack", c != nil:
	case ctx.Err() != nil, s.bridgeAlive.Err() != nil:
		go s.out.write("unstarted", f.id, []byte(errShutdown.Error()))
	default:
		c = &call{server: s, id: f.id, window: newWindow()}
		ctx, c.cancel = context.WithCancelCause(ctx)
		c.watched, c.letGo = context.WithCancelCause(s.bridgeAlive)
		c.outlive = context.AfterFunc(c.watched, func() { c.cancel(context.Cause(c.watched)) })
		s.calls[f.id] = c
		s.running.Go(func() { c.answer(ctx, f) })
	}
}

// perform keeps one call's panic from ending the other runs.
func (c *call) perform(ctx context.Context, f frame) (answer any, err error) {
	defer func() {
		if recover() != nil {
			// The panic's value may hold a secret; the stack cannot.
			fmt.Fprintf(os.Stderr, "adapter-host: a call panicked:\n%s", debug.Stack())
			err = errors.New("adapter-host panicked; the server's log has the stack")
		}
	}()
	switch f.kind {
	case "execute":
		return c.execute(ctx, f)
	case "test":
		return c.testEnvironment(ctx, f), nil
	case "pending":
		return c.tasks.HasPendingWork(), nil
	case "describe":
		return describe(ctx, &c.tasks)
	default:
		return nil, errors.New("unknown call " + strconv.Quote(f.kind))
	}
}

func (c *call) answer(ctx context.Context, f frame) {
	answer, err := c.perform(ctx, f)
	c.mu.Lock()
	delete(c.calls, c.id)
	c.mu.Unlock()
	if err == nil {
		err = c.send("result", answer)
	}
	if err != nil {
		c.out.write("error", c.id, []byte(err.Error()))
	}
	c.outlive()
	c.letGo(nil)
	c.cancel(nil)
	c.quiet.Reset(quietPeriod)
}

func (c *call) send(kind string, value any) error {
	payload, err := client.StorableJSON(value)
	if err == nil {
		c.out.write(kind, c.id, payload)
	}
	return err
}
