package relay

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/broker"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
)

// originAt finds the origin of a key among the hosts that an address may stand for.
func (r *Relay) originAt(hosts []string, port uint16) *endpoint.Origin {
	if at := slices.IndexFunc(r.origins, func(o endpoint.Origin) bool { return o.Port == port && slices.Contains(hosts, o.Host) }); at >= 0 {
		return &r.origins[at]
	}
	return nil
}

// isOrigin is true for a name that gets an address to itself, so that no other host on its server is taken for it.
func (r *Relay) isOrigin(name string) bool {
	return slices.ContainsFunc(r.origins, func(o endpoint.Origin) bool { return o.Host == name })
}

// throughBroker returns a connection that the command can take for one to the origin itself.
func (r *Relay) throughBroker(way route) (*net.TCPConn, error) {
	return r.carry(func(inside *net.TCPConn, sent func()) {
		defer sent()
		r.broker.Serve(r.ctx, newOneConnection(inside), *way.origin, broker.Way{
			Dial:   func(ctx context.Context) (net.Conn, error) { return r.dialOrigin(ctx, *way.origin) },
			Failed: func(err error) { r.noteFailure(way.origin.String(), err) },
		})
	})
}

func (r *Relay) dialOrigin(ctx context.Context, origin endpoint.Origin) (conn net.Conn, first error) {
	own := sync.OnceValue(endpoint.OwnAddresses)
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
		dialer := net.Dialer{Timeout: proxyTimeout / 3}
		denied := r.user.Do(func() { conn, err = dialer.DialContext(ctx, "tcp", address.String()) })
		if err = cmp.Or(denied, err); err == nil {
			return conn, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}
