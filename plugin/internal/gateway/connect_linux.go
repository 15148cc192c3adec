package gateway

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// ServeConnects answers a sandbox's init process.
func (r *Relay) ServeConnects(proxy *process.ConnectProxy) {
	r.serve(proxy, func() {
		for request, err := proxy.Receive(); err == nil; request, err = proxy.Receive() {
			r.serving.Go(func() {
				socket, errno := r.connect(request)
				proxy.Reply(request, socket, errno)
			})
		}
	})
}

// connect returns a socket that is connected or on its way. With -1 and no error, the address is the sandbox's own.
func (r *Relay) connect(request process.ConnectRequest) (socket int, errno unix.Errno) {
	way, err := r.route(request.To, sync.OnceValue(spec.OwnAddresses))
	isOwn := (request.To.Addr().IsLoopback() || request.To.Addr().IsUnspecified()) &&
		!spec.StandIns.Contains(request.To.Addr())
	switch {
	case err != nil && isOwn && !request.FoundNobody:
		return -1, 0
	case err == nil && request.FoundNobody:
		return -1, 0
	case err != nil:
	case way.origin != nil:
		socket, err = socketOf(r.carry(r.brokering(way)))
	case way.proxy != nil:
		socket, err = socketOf(r.throughProxy(way))
	default:
		// A firewall may go by the socket's owner.
		denied := r.user.Do(func() { socket, err = connectToAny(way.addresses, request.IsIPv6) })
		err = cmp.Or(denied, err)
	}
	if err == nil {
		return socket, 0
	}
	return -1, r.refusal(way, err)
}

// refusal notes why a connection failed, and returns what the command is told.
func (r *Relay) refusal(way route, err error) unix.Errno {
	r.noteFailure(way.target.String(), err)
	errno, _ := errors.AsType[unix.Errno](err)
	return cmp.Or(errno, unix.ECONNREFUSED)
}

// socketOf takes over a connection, unless that has failed.
func socketOf(conn *net.TCPConn, failure error) (socket int, err error) {
	if failure != nil {
		return -1, failure
	}
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err == nil {
		_ = raw.Control(func(fd uintptr) { socket, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	}
	return socket, err
}

// connectToAny waits for no host: it goes on to the next address only when one fails at once. The command does the
// waiting.
func connectToAny(addresses []netip.AddrPort, isIPv6 bool) (socket int, first error) {
	for _, to := range addresses {
		family := unix.AF_INET6
		if to.Addr().Is4() && !isIPv6 {
			family = unix.AF_INET
		}
		socket, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			first = cmp.Or(first, err)
			continue
		}
		if err = process.StartConnect(socket, to); err == nil {
			return socket, nil
		}
		_ = unix.Close(socket)
		first = cmp.Or(first, err)
	}
	return -1, first
}
