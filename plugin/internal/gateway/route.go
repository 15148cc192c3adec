package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

var (
	errRefused  = errors.New("the list does not allow it")
	errLocal    = errors.New("it leads to this machine or a link-local address, which a wildcard never reaches")
	errAPI      = errors.New("it is Paperclip, which a confined command reaches only through the gateway")
	errOwnProxy = errors.New("it is the machine's proxy, which the sandbox uses by itself")
)

const lookupTimeout = 3 * time.Second

// route is the way to an allowed host.
type route struct {
	target spec.Endpoint
	// addresses are the very ones that were judged, so that a name cannot change in between. proxy, unless nil, is used
	// instead.
	addresses []netip.AddrPort
	proxy     *url.URL
	// origin, unless nil, has a key, and its connections end at the broker.
	origin *spec.Origin
}

// route decides about an address of the namespace. It returns errRefused if no entry of the list covers that.
func (r *Relay) route(to netip.AddrPort, own func() []netip.Addr) (found route, err error) {
	hosts, port := r.names.hostsAt(to.Addr()), to.Port()
	found.target, err = spec.Endpoint{Host: hosts[0], Port: port}, errRefused
	gateway := route{addresses: []netip.AddrPort{netip.AddrPortFrom(localhost, r.Gateway)}}
	isAPI := r.isAPIPort(port) && !spec.StandIns.Contains(to.Addr()) && spec.IsThisMachine(to.Addr(), own()) ||
		r.Gateway != 0 && port == r.API.Port && slices.Contains(hosts, r.API.Host)
	found.origin = r.originAt(hosts, port)
	switch {
	case isAPI && r.WithoutAPI:
		return found, errRefused
	case isAPI:
		return gateway, nil
	case found.origin != nil:
		return found, nil
	}
	for _, host := range hosts {
		if target, allowed := spec.Allow(r.Allowed, host, port); allowed {
			if found, err = r.routeTo(target, to.Addr(), own); err == nil {
				break
			}
		}
	}
	if r.leadsToAPI(found, own) {
		return gateway, nil
	}
	if errors.Is(err, errLocal) && found.target.Bound == spec.OtherMachines {
		found.target.Host, err = hosts[0], errRefused
	}
	return found, err
}

func (r *Relay) isAPIPort(port uint16) bool {
	return r.Gateway != 0 && (port == r.Gateway || slices.Contains(r.APIPorts, port))
}

func (r *Relay) leadsToAPI(way route, own func() []netip.Addr) bool {
	return slices.ContainsFunc(way.addresses,
		func(a netip.AddrPort) bool { return r.isAPIPort(a.Port()) && spec.IsThisMachine(a.Addr(), own()) })
}

func (r *Relay) routeTo(target spec.Endpoint, asked netip.Addr, own func() []netip.Addr) (route, error) {
	found := route{target: target}
	addresses, lookupErr := r.addressesOf(target.Host, asked)
	isLocal := target.Bound != spec.Anywhere &&
		slices.ContainsFunc(addresses, func(a netip.Addr) bool { return !target.Bound.Admits(a, own()) })
	found.proxy = r.proxyFor(target, lookupErr == nil)
	if found.proxy != nil && !isLocal {
		return found, nil
	}
	found.proxy = nil
	for _, address := range addresses {
		if !isLocal || target.Bound.Admits(address, own()) {
			found.addresses = append(found.addresses, netip.AddrPortFrom(address.Unmap(), target.Port))
		}
	}
	switch {
	case lookupErr != nil:
		return found, lookupErr
	case len(found.addresses) == 0:
		return found, errLocal
	case r.isOwnProxy(found.addresses, own):
		return found, errOwnProxy
	default:
		return found, nil
	}
}

// addressesOf returns those to try for a host. The command has chosen one, unless it was given a stand-in.
func (r *Relay) addressesOf(host string, asked netip.Addr) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	switch {
	case host == "localhost":
		return []netip.Addr{localhost, netip.IPv6Loopback()}, nil
	case asked.IsLoopback():
		// Behind a proxy, a lookup may never be answered.
		ctx, cancel := context.WithTimeout(r.ctx, lookupTimeout)
		defer cancel()
		return r.resolver.LookupNetIP(ctx, "ip", host)
	default:
		return append([]netip.Addr{asked}, r.names.otherFamily(host)...), nil
	}
}

func (r *Relay) noteFailure(target string, err error) {
	reason := err.Error()
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		reason = lookup.Err
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reason = errno.Error()
	}
	if errors.Is(err, errRefused) {
		r.note(&r.notes.Refused, target)
	} else if r.ctx.Err() == nil {
		r.note(&r.notes.Failed, fmt.Sprintf("%v (%s)", target, reason))
	}
}
