package gateway

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// This file serves a basic sandbox. That shares the machine's network, so the command's own socket is connected.

// Connect starts to connect a TCP socket that does not block, if the run may reach the address.
func (r *Relay) Connect(socket int, to netip.AddrPort) error {
	r.names.hostsFile.Do(func() { r.names.learnHostsFile("/etc/hosts") })
	var outer net.Conn
	way, err := r.route(to, sync.OnceValue(spec.OwnAddresses))
	switch {
	case errors.Is(err, errRefused) && to.Port() == spec.ResolverAddress.Port():
		err = r.carryFrom(connecting(socket), func(inside *net.TCPConn, sent func()) {
			sent()
			r.answerStream(inside)
		})
	case err != nil:
	case way.origin != nil:
		err = r.carryFrom(connecting(socket), r.brokering(way))
	case way.proxy != nil:
		var tunnel *net.TCPConn
		if tunnel, err = r.throughProxy(way); err == nil {
			outer = tunnel
		}
	default:
		outer, err = r.connectDirectly(socket, way.addresses)
	}
	if outer != nil {
		if err = r.carryFrom(connecting(socket), r.joining(outer)); err != nil {
			_ = outer.Close()
		}
	}
	if err != nil {
		return r.refusal(way, err)
	}
	return nil
}

// connectDirectly returns a connection of its own if only an address of another family than the socket's can be
// reached.
func (r *Relay) connectDirectly(socket int, addresses []netip.AddrPort) (outer net.Conn, first error) {
	family, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	for _, to := range addresses {
		var err error
		if family == unix.AF_INET && to.Addr().Is6() {
			outer, err = r.dial(r.ctx, to)
		} else {
			err = process.StartConnect(socket, to)
		}
		if err == nil {
			return outer, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, first
}

func connecting(socket int) func(to netip.AddrPort) (from netip.AddrPort, err error) {
	return func(to netip.AddrPort) (netip.AddrPort, error) {
		err := process.StartConnect(socket, to)
		return process.LocalAddress(socket), err
	}
}

// ServeQueries takes over a socket on which each packet is a DNS query.
func (r *Relay) ServeQueries(socket int) {
	file := os.NewFile(uintptr(socket), "queries")
	defer file.Close()
	client, err := net.FileConn(file)
	if err != nil {
		return
	}
	r.serve(client, func() {
		for {
			query := make([]byte, maxQueryBytes)
			size, err := client.Read(query)
			if err != nil {
				return
			}
			r.answerDatagram(query[:size], func(reply []byte) { _, _ = client.Write(reply) })
		}
	})
}
