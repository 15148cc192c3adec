package relay

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
)

var errLocal = errors.New("it leads to a loopback or link-local address, which a wildcard never reaches")

// dial connects to what an address of the namespace stands for, or notes why not and returns nil.
func (r *Relay) dial(address netip.Addr, port uint16) *net.TCPConn {
	hosts := r.names.hostsAt(address)
	var failure string
	for _, host := range hosts {
		target, allowed := endpoint.Allow(r.allowed, host, port)
		if !allowed {
			continue
		}
		conn, err := r.dialHost(target)
		if err == nil {
			return conn
		}
		failure = cmp.Or(failure, fmt.Sprintf("%v (%s)", target, reason(err)))
	}
	if failure == "" {
		r.note(&r.notes.Refused, endpoint.Endpoint{Host: hosts[0], Port: port}.String())
	} else if r.ctx.Err() == nil {
		r.note(&r.notes.Failed, failure)
	}
	return nil
}

// dialHost judges the very addresses that it dials, so that a name cannot change in between.
func (r *Relay) dialHost(target endpoint.Endpoint) (conn *net.TCPConn, err error) {
	addresses, err := r.addressesOf(target.Host)
	if err != nil {
		return nil, err
	}
	if target.Remote {
		addresses = slices.DeleteFunc(addresses, isLocal)
	}
	err = errLocal
	for i, address := range addresses {
		var dialer net.Dialer
		if i < len(addresses)-1 {
			dialer.Timeout = attemptTimeout
		}
		// A firewall may go by the socket's owner.
		denied := r.user.Do(func() {
			conn, err = dialer.DialTCP(r.ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address.Unmap(), target.Port))
		})
		if err = cmp.Or(denied, err); err == nil {
			return conn, nil
		}
	}
	return nil, err
}

func (r *Relay) addressesOf(host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	return r.resolver.LookupNetIP(r.ctx, "ip", host)
}

func isLocal(address netip.Addr) bool {
	address = address.Unmap()
	return address.IsLoopback() || address.IsLinkLocalUnicast() || address.IsMulticast() || address.IsUnspecified()
}

func reason(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.Err
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return err.Error()
}
