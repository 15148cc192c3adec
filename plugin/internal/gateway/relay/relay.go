// Package relay is a sandbox's way out of its network namespace. Its resolver gives each allowed name a loopback address
// of its own, and its listeners map that address back to the name and dial it outside.
package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/identity"
)

const (
	// Further connections wait in the listeners' queues.
	maxConnections = 512
	maxNotes       = 10
	// attemptTimeout is for an address that has another one after it.
	attemptTimeout = 5 * time.Second
	// FlushWait is how long what a command sent gets to arrive, once the command is gone.
	FlushWait = 5 * time.Second
)

// Resolver looks names up outside the sandbox. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
	LookupTXT(ctx context.Context, name string) ([]string, error)
	LookupMX(ctx context.Context, name string) ([]*net.MX, error)
}

// Outside returns the system's resolver, or one that asks only the name server.
func Outside(nameserver string) Resolver {
	if nameserver == "" {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, nameserver)
	}}
}

// Notes say what a command did not reach.
type Notes struct {
	// Refused holds names, and hosts with their ports.
	Refused []string
	// Failed holds the allowed hosts that could not be reached, each with the reason.
	Failed []string
	// Unsent is true when data of the command's had not gone out after FlushWait.
	Unsent bool
}

// Relay serves one run.
type Relay struct {
	allowed  []endpoint.Endpoint
	resolver Resolver
	user     *identity.User
	names    names

	// ctx ends every connection.
	ctx       context.Context
	cancel    func()
	places    chan struct{}
	queries   net.PacketConn
	listeners []*net.TCPListener
	// sending counts the listeners and the connections that may still hold data of the command's.
	sending, serving sync.WaitGroup

	mu    sync.Mutex
	notes Notes
}

// Start serves sockets of the namespace, which it takes over. It dials as the user.
func Start(allowed []endpoint.Endpoint, resolver Resolver, user *identity.User, queries net.PacketConn, listeners []*net.TCPListener) *Relay {
	r := &Relay{allowed: allowed, resolver: resolver, user: user, queries: queries, listeners: listeners, places: make(chan struct{}, maxConnections)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.serving.Go(r.answerDatagrams)
	for _, listener := range listeners {
		r.sending.Go(func() { r.accept(listener) })
	}
	return r
}

// Close ends the relay once the run's processes are gone. It waits at most flush for what they had sent to go out.
func (r *Relay) Close(flush time.Duration) Notes {
	deadline := time.AfterFunc(flush, r.cancel)
	for _, listener := range r.listeners {
		_ = listener.SetDeadline(time.Unix(1, 0))
	}
	r.sending.Wait()
	inTime := deadline.Stop()
	r.cancel()
	_ = r.queries.Close()
	r.serving.Wait()
	r.notes.Unsent = !inTime && flush > 0
	return r.notes
}

func (r *Relay) accept(listener *net.TCPListener) {
	defer listener.Close()
	for closing := false; r.ctx.Err() == nil; {
		inside, err := listener.AcceptTCP()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			// A command may have connected, sent and ended before its connection was accepted.
			if closing = true; !hasPending(listener) {
				return
			}
			_ = listener.SetDeadline(time.Now().Add(time.Second))
			continue
		case err != nil: // Descriptors may be free again soon.
			time.Sleep(10 * time.Millisecond)
			continue
		case closing:
			_ = listener.SetDeadline(time.Unix(1, 0))
		}
		r.places <- struct{}{}
		r.sending.Add(1)
		r.serving.Go(func() {
			defer func() { <-r.places }()
			r.carry(inside, sync.OnceFunc(r.sending.Done))
		})
	}
}

// carry calls sent when nothing of the command's is left to pass on.
func (r *Relay) carry(inside *net.TCPConn, sent func()) {
	defer sent()
	defer inside.Close()
	defer context.AfterFunc(r.ctx, func() { reset(inside) })()
	target := inside.LocalAddr().(*net.TCPAddr).AddrPort()
	if target.Addr().Unmap() == ResolverAddress.Addr() && target.Port() == ResolverAddress.Port() {
		sent()
		r.answerStream(inside)
		return
	}
	outside := r.dial(target.Addr().Unmap(), target.Port())
	if outside == nil {
		reset(inside)
		return
	}
	defer outside.Close()
	defer context.AfterFunc(r.ctx, func() { _ = outside.Close() })()
	var received sync.WaitGroup
	received.Go(func() { pass(outside, inside) })
	pass(inside, outside)
	sent()
	received.Wait()
}

// pass copies one direction, and then hands on how it ended: a broken stream must not look like a whole one.
func pass(from, to *net.TCPConn) {
	_, err := io.Copy(to, from)
	switch {
	case err == nil:
		_ = to.CloseWrite()
	case errors.Is(err, syscall.EPIPE): // The reader is gone. What it sent before may still be on its way.
	default:
		reset(to)
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func (r *Relay) note(list *[]string, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(*list) < maxNotes && !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}
