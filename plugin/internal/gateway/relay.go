// Package gateway is all that a confined command reaches outside: Paperclip's API through a proxy that limits its
// rights, other hosts through the relay, and the origins of keys that it must not hold through the broker.
package gateway

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// The relay is a sandbox's way out. Its resolver answers for the allowed names. When the command connects, the relay
// connects a socket of the machine's network, which the command then holds. So no data passes through here, except on
// its way to a proxy or the broker, and a connection behaves as any other does.

const maxNotes = 10

// resolver looks names up outside the sandbox. *net.Resolver is one.
type resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
	LookupTXT(ctx context.Context, name string) ([]string, error)
	LookupMX(ctx context.Context, name string) ([]*net.MX, error)
}

func outside(nameserver string) resolver {
	if nameserver == "" {
		return net.DefaultResolver
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, nameserver)
	}}
}

// Relay serves one run.
type Relay struct {
	spec.NetworkRules
	resolver resolver
	user     *process.User
	names    names
	lookups  chan struct{}
	broker   *broker
	origins  []spec.Origin

	ctx    context.Context
	cancel func()
	// carrying counts the connections whose data does pass through here, on its way to a proxy or the broker.
	serving, carrying sync.WaitGroup

	mu    sync.Mutex
	notes spec.NetworkNotes
}

// NewRelay returns a relay that connects as the user. keys may be nil.
func NewRelay(rules spec.NetworkRules, user *process.User, keys *spec.Keyring) *Relay {
	r := &Relay{NetworkRules: rules, resolver: outside(rules.Nameserver), user: user, origins: keys.Origins()}
	r.lookups = make(chan struct{}, maxLookups)
	if keys != nil {
		r.broker = newBroker(keys)
	}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

// Close ends the relay once the run's processes are gone. It waits at most flush for a proxy to take what they had
// sent.
func (r *Relay) Close(flush time.Duration) spec.NetworkNotes {
	deadline := time.AfterFunc(flush, r.cancel)
	r.carrying.Wait()
	inTime := deadline.Stop()
	r.cancel()
	r.serving.Wait()
	r.mu.Lock() // The broker's handlers can outlast their server.
	defer r.mu.Unlock()
	r.notes.Unsent = !inTime && flush > 0
	r.notes.StandInInBody = r.broker != nil && r.broker.sawStandInInBody.Load()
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

// originAt finds the origin of a key among the hosts that an address may stand for.
func (r *Relay) originAt(hosts []string, port uint16) *spec.Origin {
	if at := slices.IndexFunc(r.origins,
		func(o spec.Origin) bool { return o.Port == port && slices.Contains(hosts, o.Host) }); at >= 0 {
		return &r.origins[at]
	}
	return nil
}

// isOrigin is true for a name that gets an address to itself, so that no other host on its server is taken for it.
func (r *Relay) isOrigin(name string) bool {
	return slices.ContainsFunc(r.origins, func(o spec.Origin) bool { return o.Host == name })
}

// brokering serves a connection that the command can take for one to the origin itself.
func (r *Relay) brokering(way route) carrier {
	return func(inside *net.TCPConn, sent func()) {
		defer sent()
		r.broker.Serve(r.ctx, newOneConnection(inside), *way.origin, upstream{
			Dial:   func(ctx context.Context) (net.Conn, error) { return r.dialOrigin(ctx, *way.origin) },
			Failed: func(err error) { r.noteFailure(way.origin.String(), err) },
		})
	}
}

func (r *Relay) dialOrigin(ctx context.Context, origin spec.Origin) (conn net.Conn, first error) {
	own := sync.OnceValue(spec.OwnAddresses)
	way, err := r.routeTo(origin.Endpoint, localhost, own)
	switch {
	case err != nil:
		return nil, err
	case r.leadsToAPI(way, own):
		return nil, errAPI
	case way.proxy != nil:
		return r.throughProxy(way)
	}
	for _, address := range way.addresses {
		if conn, err = r.dial(ctx, address); err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

// dial connects as the command's user, since a firewall may go by a socket's owner.
func (r *Relay) dial(ctx context.Context, to netip.AddrPort) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: proxyTimeout / 3}
	denied := r.user.Do(func() { conn, err = dialer.DialContext(ctx, "tcp", to.String()) })
	return conn, cmp.Or(denied, err)
}
