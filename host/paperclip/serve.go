// Package paperclip connects a host to a Paperclip server. Paperclip loads only Node packages, so a small one, the
// bridge, starts "adapter-host serve" and relays each call to Serve. Install puts that package in place.
package paperclip

import (
	"bufio"
	"context"
	"errors"
	"io"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// quietPeriod is how long after its last call the server gives its spare memory back.
const quietPeriod = 2 * time.Second

var (
	errAborted  = errors.New("the server cancelled the run")
	errShutdown = errors.New("the adapter's host is shutting down")
)

type server struct {
	adapter shared.Adapter
	out     frameWriter
	running sync.WaitGroup
	quiet   *time.Timer

	mu    sync.Mutex
	calls map[uint64]*call
}

// call is one request of the bridge, from its frame to its result.
type call struct {
	*server
	id     uint64
	cancel context.CancelCauseFunc
	window *window
}

// Serve answers the bridge's frames, which docs/bridge.md specifies, until in ends or ctx is done. Then it cancels the
// runs in flight and waits for them.
func Serve(ctx context.Context, adapter shared.Adapter, in io.Reader, out io.Writer) error {
	s := &server{adapter: adapter, out: frameWriter{out: out}, calls: map[uint64]*call{}, quiet: time.AfterFunc(quietPeriod, debug.FreeOSMemory)}
	defer s.quiet.Stop()
	// Never touched, this takes no memory. It makes the collector wait for more than a few runs' garbage.
	defer runtime.KeepAlive(make([]byte, 8<<20))
	runs, stopRuns := context.WithCancelCause(context.WithoutCancel(ctx))
	ended := make(chan error, 1)
	go func() {
		reader := bufio.NewReaderSize(in, 64<<10)
		for {
			f, err := readFrame(reader)
			if err != nil {
				ended <- err
				return
			}
			s.dispatch(runs, f)
		}
	}()
	var err error
	select {
	case err = <-ended:
	case <-ctx.Done():
	}
	s.mu.Lock()
	stopRuns(errShutdown)
	for _, c := range s.calls {
		c.window.open()
	}
	s.mu.Unlock()
	s.running.Wait()
	if errors.Is(err, errBadHeader) || errors.Is(err, bufio.ErrBufferFull) {
		return errBadHeader
	}
	return nil
}

// dispatch never waits for a run, so that one run cannot stall another.
func (s *server) dispatch(ctx context.Context, f frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.calls[f.id]
	switch {
	case f.kind == "cancel" && c != nil:
		c.cancel(errAborted)
	case f.kind == "ack" && c != nil:
		consumed, _ := strconv.ParseInt(string(f.payload), 10, 32)
		c.window.grant(consumed)
	case f.kind != "cancel" && f.kind != "ack" && c == nil && ctx.Err() == nil:
		c = &call{server: s, id: f.id, window: newWindow()}
		ctx, c.cancel = context.WithCancelCause(ctx)
		s.calls[f.id] = c
		s.running.Go(func() { c.answer(ctx, f) })
	}
}

func (c *call) answer(ctx context.Context, f frame) {
	var answer any
	var err error
	switch f.kind {
	case "execute":
		answer = c.execute(ctx, f)
	case "test":
		answer = c.testEnvironment(ctx, f)
	case "describe":
		answer, err = describe(ctx, c.adapter)
	default:
		err = errors.New("unknown call " + strconv.Quote(f.kind))
	}
	c.mu.Lock()
	delete(c.calls, c.id)
	c.mu.Unlock()
	if err == nil {
		err = c.send("result", answer)
	}
	if err != nil {
		c.out.write("error", c.id, []byte(err.Error()))
	}
	c.cancel(nil)
	c.quiet.Reset(quietPeriod)
}

func (c *call) send(kind string, value any) error {
	payload, err := storableJSON(value)
	if err == nil {
		c.out.write(kind, c.id, payload)
	}
	return err
}
