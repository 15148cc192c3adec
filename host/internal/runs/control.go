package runs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// answerTimeout is how long another host, or the disk, gets for what should take no time.
const answerTimeout = 3 * time.Second

// request is the one JSON value that a client sends to a host. The host sends replies, and then one with Done.
type request struct {
	Version int `json:"v"`
	// Action is "list", or "logs" or "stop" for the run of that Number.
	Action string `json:"action"`
	Number int    `json:"number,omitempty"`
	Follow bool   `json:"follow,omitempty"`
	Kill   bool   `json:"kill,omitempty"`
}

type reply struct {
	Runs   []record `json:"runs,omitempty"`
	Output []chunk  `json:"output,omitempty"`
	// Skipped counts the bytes before Output that are no longer kept.
	Skipped int64  `json:"skipped,omitempty"`
	Done    bool   `json:"done,omitempty"`
	Error   string `json:"error,omitempty"`
}

var errEnded = errors.New("the run has ended")

// control is this host's socket.
type control struct {
	first sync.Once

	mu       sync.Mutex
	listener *net.UnixListener
	path     string
	// problem is why there is no listener.
	problem error
	closed  bool
	serving sync.WaitGroup
}

// publish makes the host's socket, also anew if it was deleted, and reports whether the directory can be used.
func (r *Registry) publish() bool {
	c := &r.control
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, err := os.Lstat(c.path); err == nil || c.closed {
		return !c.closed
	}
	c.closeListener()
	unusable := r.dir.prepare()
	err := unusable
	if err == nil {
		err = r.dir.atSocket(r.name, func(address string) (err error) {
			c.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: address})
			return err
		})
	}
	if err != nil && c.problem == nil {
		r.logger.Info("other programs cannot see this host's runs", "reason", err.Error())
	}
	c.problem = err
	if err == nil {
		c.listener.SetUnlinkOnClose(false) // Its address means another file by then.
		c.path = r.dir.path(r.name + socketSuffix)
		go r.accept(c.listener)
	}
	return unusable == nil
}

func (c *control) closeListener() {
	if c.listener != nil {
		_, _ = c.listener.Close(), os.Remove(c.path)
		c.listener, c.path = nil, ""
	}
}

// close gives those who wait for a run that has just ended the time to hear of it.
func (c *control) close() {
	c.mu.Lock()
	c.closed = true
	c.closeListener()
	c.mu.Unlock()
	served := make(chan struct{})
	go func() {
		defer close(served)
		c.serving.Wait()
	}()
	select {
	case <-served:
	case <-time.After(answerTimeout):
	}
}

func (r *Registry) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // Descriptors may be free again soon.
			time.Sleep(writeDelay)
			continue
		}
		r.control.mu.Lock()
		if r.control.closed {
			_ = conn.Close()
		} else {
			r.control.serving.Go(func() { r.serve(conn) })
		}
		r.control.mu.Unlock()
	}
}

func (r *Registry) serve(conn net.Conn) {
	defer conn.Close()
	const maxRequestBytes = 1 << 10
	var asked request
	if json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&asked) != nil {
		return
	}
	ctx, hungUp := context.WithCancel(context.Background())
	defer hungUp()
	go func() {
		defer hungUp()
		_, _ = io.Copy(io.Discard, conn)
	}()
	encoder, last := json.NewEncoder(conn), reply{Done: true}
	if err := r.answer(ctx, asked, func(part reply) error { return encoder.Encode(part) }); err != nil {
		last.Error = err.Error()
	}
	_ = encoder.Encode(last)
}

func (r *Registry) answer(ctx context.Context, asked request, send func(reply) error) error {
	if asked.Version != formatVersion {
		return errors.New("that host is of another release; use its own adapter-host")
	}
	// Whoever asks may read the journal next, and must find there what is no longer listed.
	defer r.journal.flushWithin(answerTimeout / 2)
	switch e := r.find(asked.Number); {
	case asked.Action == "list":
		return send(reply{Runs: r.own()})
	case e == nil:
		return errEnded
	case asked.Action == "logs":
		return e.follow(ctx, asked.Follow, send)
	case asked.Action == "stop":
		stopped, err := e.halt(ctx, asked.Kill)
		return cmp.Or(err, send(reply{Runs: []record{stopped}}))
	default:
		return fmt.Errorf("that host does not know the action %q", asked.Action)
	}
}
