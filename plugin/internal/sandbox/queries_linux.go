//go:build linux && (amd64 || arm64)

package sandbox

import (
	"cmp"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// A UDP socket can be sent anywhere, with an address that seccomp cannot see. So a basic sandbox gets none. In its
// place it gets a Unix socket whose other end is the run's resolver, and the guard makes that look like UDP to DNS
// clients.

var imitatedCalls = []uint32{
	unix.SYS_SETSOCKOPT, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_SENDTO, unix.SYS_RECVFROM, unix.SYS_RECVMSG,
}

func (g *guard) newQuerySocket(flags int) (int, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|flags, 0)
	if err == nil {
		g.outside.ServeQueries(ends[1])
	}
	return ends[0], err
}

// imitateUDP answers the calls that would show a querySocket for what it is. On another socket they open nothing.
func (g *guard) imitateUDP(q question) {
	c, a := caller(q.thread), q.args
	own := g.copies.of(c, a[0])
	if own == nil || own.kind != querySocket {
		g.proceed(q)
		return
	}
	switch q.call {
	case unix.SYS_SETSOCKOPT:
		g.reply(q, 0, nil)
	case unix.SYS_GETSOCKNAME:
		g.reply(q, 0, c.writeAddress(a[1], a[2], own.family, netip.AddrPortFrom(spec.ResolverAddress.Addr(), 0)))
	case unix.SYS_GETPEERNAME:
		g.reply(q, 0, c.writeAddress(a[1], a[2], own.family, own.source()))
	case unix.SYS_SENDTO:
		address, err := c.readAddress(a[4], a[5])
		if err == nil {
			own.peer, _ = parseAddress(address)
		}
		if own.peer.Port() == spec.ResolverAddress.Port() {
			g.proceed(q)
		} else { // It is lost, as UDP may be.
			g.reply(q, int(a[2]), err)
		}
	default:
		if size, err := own.receive(c, q); errors.Is(err, unix.EAGAIN) {
			g.proceed(q)
		} else {
			g.reply(q, size, err)
		}
	}
}

// source is where answers seem to come from. Clients drop one that is not from the server that they asked.
func (own *copied) source() netip.AddrPort { return cmp.Or(own.peer, spec.ResolverAddress) }

// receive does recvfrom, or recvmsg into its first buffer, if an answer is there.
func (own *copied) receive(c caller, q question) (size int, err error) {
	const nameSizeOffset, controlSizeOffset, controlAndFlagsBytes = 8, 40, 12
	a := q.args
	buffer, flags, name, nameSize := [2]uint64{a[1], a[2]}, a[3], a[4], a[5]
	if q.call == unix.SYS_RECVMSG {
		var header struct{ Name, NameSize, Buffers uint64 }
		if err := cmp.Or(c.readValue(a[1], &header), c.readValue(header.Buffers, &buffer)); err != nil {
			return 0, err
		}
		flags, name, nameSize = a[2], header.Name, a[1]+nameSizeOffset
		if err := c.write(a[1]+controlSizeOffset, make([]byte, controlAndFlagsBytes)); err != nil {
			return 0, err
		}
	}
	size, err = c.fill(buffer[0], buffer[1], func(data []byte) (int, error) {
		size, _, err := unix.Recvfrom(own.fd, data, int(flags&unix.MSG_PEEK)|unix.MSG_DONTWAIT)
		return size, err
	})
	if err != nil || name == 0 {
		return size, err
	}
	return size, c.writeAddress(name, nameSize, own.family, own.source())
}
