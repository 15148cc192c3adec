package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
)

// idleTime is how long an SSH target's daemon waits for the next run.
const idleTime = time.Minute

// Client has the plugin's links. The zero value is ready once it has its fields.
type Client struct {
	Release string
	// Gateway returns the port that stands for Paperclip.
	Gateway func() uint16

	mu     sync.Mutex
	shared map[config.Target]*session
	alive  sync.WaitGroup
}

// session is one daemon, and the link to it.
type session struct {
	target config.Target
	dialer dialer
	stop   func()
	// opened is closed when there is a link, or a cause in err. closed, when nothing of the session is left.
	opened, closed chan struct{}
	err            error
	link           *link
	streams        *yamux.Session

	// owesStop is true once a run was given up while the link was down.
	owesStop atomic.Bool

	// The client's lock covers these.
	users int
	idle  *time.Timer
	// lastFailure is why the last new connection failed.
	lastFailure error
}

// join returns the target's session, which may still be opening. Call leave.
func (c *Client) join(order Destination) *session {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.shared[order.Target]
	if s == nil {
		order.Session, order.Release = strings.ToLower(rand.Text()[:12]), c.Release
		ctx, stop := context.WithCancel(context.Background())
		s = &session{
			target: order.Target,
			dialer: newDialer(order),
			stop:   stop,
			opened: make(chan struct{}),
			closed: make(chan struct{}),
		}
		if c.shared == nil {
			c.shared = map[config.Target]*session{}
		}
		if order.Target.IsSSH() {
			c.shared[order.Target] = s
		}
		c.alive.Go(func() { c.maintain(ctx, s) })
	}
	s.users++
	if s.idle != nil {
		s.idle.Stop()
	}
	return s
}

// leave waits until a session that was only this run's has been removed.
func (c *Client) leave(s *session) {
	c.mu.Lock()
	s.users--
	isShared := c.shared[s.target] == s
	switch {
	case s.users > 0:
	case isShared && isClosed(s.opened):
		s.idle = time.AfterFunc(idleTime, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if s.users == 0 {
				c.drop(s)
			}
		})
	default:
		c.drop(s)
	}
	c.mu.Unlock()
	if !s.target.IsSSH() {
		<-s.closed
	}
}

// drop needs the lock.
func (c *Client) drop(s *session) {
	s.stop()
	if c.shared[s.target] == s {
		delete(c.shared, s.target)
	}
}

func (c *Client) retire(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shared[s.target] == s {
		delete(c.shared, s.target)
	}
}

// Close ends the daemons that have no run, and waits for the others.
func (c *Client) Close() {
	c.mu.Lock()
	for _, s := range c.shared {
		delete(c.shared, s.target)
		if s.users == 0 {
			s.stop()
		}
	}
	c.mu.Unlock()
	c.alive.Wait()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// maintain opens the session, and gives its link one connection after another.
func (c *Client) maintain(ctx context.Context, s *session) {
	defer close(s.closed)
	defer func() { s.dialer.Close(s.owesStop.Load()) }()
	defer c.retire(s)
	conn, err := s.dialer.Open(ctx)
	s.err = err
	if err != nil {
		c.retire(s)
		close(s.opened)
		return
	}
	s.link = newLink(timingFor(s.target.Disconnect))
	s.streams, _ = yamux.Client(s.link, multiplexing()) // Only a wrong config fails.
	close(s.opened)
	c.alive.Go(func() { c.serveAPI(s.streams) })
	connecting, cancel := context.WithCancel(ctx)
	defer cancel()
	c.alive.Go(func() {
		select {
		case <-s.link.Done():
		case <-ctx.Done():
			_ = s.link.Close()
		}
		c.retire(s)
		cancel()
	})
	for ; conn != nil; conn = c.reconnect(connecting, s) {
		const farewellTime = time.Second
		carrier := conn
		stop := context.AfterFunc(connecting, func() { time.AfterFunc(farewellTime, func() { _ = carrier.Close() }) })
		s.link.Carry(carrier)
		stop()
	}
}

// reconnect returns nil once the link has ended.
func (c *Client) reconnect(ctx context.Context, s *session) (conn io.ReadWriteCloser) {
	if s.link.Err() != nil {
		return nil
	}
	isDenied := false
	_ = fault.Retry{
		Pause: func(attempt int) time.Duration {
			if isDenied { // A server bans an address that fails to log in again and again.
				return s.link.timing.Timeout / 3
			}
			return min(time.Duration(attempt-1)*250*time.Millisecond, 2*time.Second)
		},
		While: func(error) bool { return s.link.Err() == nil },
	}.Do(ctx, func(attempt int) (err error) {
		// A short attempt notices soon that the network is back, and a long one gets through to a slow machine.
		limited, cancel := context.WithTimeoutCause(ctx, time.Duration(1+(attempt-1)%3)*8*time.Second,
			errors.New("it does not answer"))
		defer cancel()
		conn, err = s.dialer.Reopen(limited)
		isDenied = isLoginRefused(err)
		if ended, hasEnded := errors.AsType[*daemonGone](err); hasEnded {
			s.link.End(ended)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if err != nil && ctx.Err() == nil {
			s.lastFailure = err
		}
		return err
	})
	return conn
}

// serveAPI leads every stream of the daemon's to the gateway, and nowhere else.
func (c *Client) serveAPI(streams *yamux.Session) {
	for stream, err := streams.AcceptStream(); err == nil; stream, err = streams.AcceptStream() {
		go func() {
			port := c.Gateway() // Without one, the dial fails.
			if conn, err := net.Dial("tcp4", fmt.Sprint("127.0.0.1:", port)); err == nil {
				splice(stream, conn.(*net.TCPConn))
			}
			_ = stream.Close()
		}()
	}
}
