package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// This file has the connections whose data passes through the relay.

// carrier serves the relay's end of a connection. It calls sent when it has passed on all that the command wrote.
type carrier func(inside *net.TCPConn, sent func())

// carry returns the command's end of a new connection.
func (r *Relay) carry(work carrier) (theirs *net.TCPConn, err error) {
	err = r.carryFrom(func(to netip.AddrPort) (from netip.AddrPort, err error) {
		if theirs, err = net.DialTCP("tcp4", nil, net.TCPAddrFromAddrPort(to)); err != nil {
			return from, err
		}
		return theirs.LocalAddr().(*net.TCPAddr).AddrPort(), nil
	}, work)
	if err != nil && theirs != nil {
		_ = theirs.Close()
	}
	return theirs, err
}

// carryFrom has connect connect the command's end to a port of its own on loopback.
func (r *Relay) carryFrom(connect func(to netip.AddrPort) (from netip.AddrPort, err error), work carrier) error {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: localhost.AsSlice()})
	if err != nil {
		return err
	}
	defer listener.Close()
	from, err := connect(netip.AddrPortFrom(localhost, uint16(listener.Addr().(*net.TCPAddr).Port)))
	if err = cmp.Or(err, listener.SetDeadline(time.Now().Add(proxyTimeout))); err != nil {
		return err
	}
	inside, err := listener.AcceptTCP()
	if err != nil {
		return err
	}
	if inside.RemoteAddr().String() != net.TCPAddrFromAddrPort(from).String() {
		return errors.Join(errors.New("another program took the connection"), inside.Close())
	}
	r.carrying.Add(1)
	r.serve(inside, func() { work(inside, sync.OnceFunc(r.carrying.Done)) })
	return nil
}

// joining copies both ways between the command and a connection of the relay's, which it closes.
func (r *Relay) joining(outer net.Conn) carrier {
	return func(inside *net.TCPConn, sent func()) {
		defer outer.Close()
		defer context.AfterFunc(r.ctx, func() { _ = outer.Close() })()
		var sending sync.WaitGroup
		sending.Go(func() {
			defer sent()
			_, _ = io.Copy(outer, inside)
			_ = outer.(interface{ CloseWrite() error }).CloseWrite()
		})
		if _, err := io.Copy(inside, outer); err != nil {
			_ = inside.SetLinger(0) // A broken stream must not look like a whole one.
			_ = inside.Close()
		}
		_ = inside.CloseWrite()
		sending.Wait()
	}
}
