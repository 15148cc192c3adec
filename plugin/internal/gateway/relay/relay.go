// Package relay is a sandbox's way out of its network namespace. Its resolver answers for the allowed names. When the
// command connects, the relay opens a socket outside, and that takes the place of the command's own. So no data passes
// through here, and a connection behaves as any other does.
package relay

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/broker"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/identity"
)

const maxNotes = 10

// Rules say where a run may connect.
type Rules struct {
	Allowed []endpoint.Endpoint
	// Gateway is the port on 127.0.0.1 that stands for Paperclip, or 0. It takes the connections to APIPorts of this
	// machine, and none goes to API.
	Gateway  uint16
	APIPorts []uint16
	API      endpoint.Endpoint
	// WithoutAPI closes the gateway too, for a run whose only network is its keys' origins.
	WithoutAPI bool
	// Proxy is the machine's.
	Proxy httpproxy.Config
	// Nameserver is the address to ask for names, or empty for the system's.
	Nameserver string
}

// Resolver looks names up outside the sandbox. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
	LookupTXT(ctx context.Context, name string) ([]string, error)
	LookupMX(ctx context.Context, name string) ([]*net.MX, error)
}

func outside(nameserver string) Resolver {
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
	// Unsent is true when a proxy had not taken all of the command's data when the run ended.
	Unsent bool
}

// Relay serves one run.
type Relay struct {
	Rules
	resolver Resolver
	user     *identity.User
	names    names
	broker   *broker.Broker
	origins  []endpoint.Origin

	ctx    context.Context
	cancel func()
	// carrying counts the connections whose data does pass through here, on its way to a proxy or the broker.
	serving, carrying sync.WaitGroup

	mu    sync.Mutex
	notes Notes
}

// New returns a relay that connects as the user. keys may be nil.
func New(rules Rules, user *identity.User, keys *broker.Spec) *Relay {
	r := &Relay{Rules: rules, resolver: outside(rules.Nameserver), user: user, origins: keys.Origins()}
	if keys != nil {
		r.broker = broker.New(keys)
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Close ends the relay once the run's processes are gone. It waits at most flush for a proxy to take what they had sent.
func (r *Relay) Close(flush time.Duration) Notes {
	deadline := time.AfterFunc(flush, r.cancel)
	r.carrying.Wait()
	inTime := deadline.Stop()
	r.cancel()
	r.serving.Wait()
	r.notes.Unsent = !inTime && flush > 0
	return r.notes
}

// serve does work in the background, and closes a socket when the relay ends.
func (r *Relay) serve(socket io.Closer, work func()) {
	r.serving.Go(func() {
		defer socket.Close()
		defer context.AfterFunc(r.ctx, func() { _ = socket.Close() })()
		work()
	})
}

func (r *Relay) note(list *[]string, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(*list) < maxNotes && !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}
