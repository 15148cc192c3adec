package sandbox

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// loopbackIndex is the same in every new network namespace.
const loopbackIndex = 1

// network is a namespace's own, with the sockets that its supervisor serves.
type network struct {
	// forRelay are the resolver's two sockets and the other end of proxy.
	forRelay []int
	proxy    *process.ConnectProxy
}

func openNetwork() (n network, err error) {
	if err := raiseLoopback(); err != nil {
		return n, fmt.Errorf("bringing up the loopback: %w", err)
	}
	_ = claimAllAddresses(unix.AF_INET6) // The machine may have no IPv6.
	datagrams, datagramsErr := listenForQueries()
	streams, streamsErr := bind(unix.SOCK_STREAM, spec.ResolverAddress.Port())
	ends, pairErr := process.ConnectProxyPair()
	if err := cmp.Or(datagramsErr, streamsErr, pairErr, unix.Listen(streams, unix.SOMAXCONN),
		claimAllAddresses(unix.AF_INET)); err != nil {
		return n, err
	}
	n.forRelay = []int{datagrams, streams, ends[0]}
	n.proxy, err = process.OpenConnectProxy(ends[1])
	return n, err
}

// raiseLoopback also gives it a second address. With 127.0.0.1 alone, glibc would take the machine for one without
// IPv4.
func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	flags, _ := unix.NewIfreq("lo") // The names are short enough.
	alias, _ := unix.NewIfreq("lo:1")
	flags.SetUint16(unix.IFF_UP)
	return cmp.Or(unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, flags), alias.SetInet4Addr(spec.MachineAddress.AsSlice()),
		unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias))
}

// listenForQueries takes them at every address, and learns which one each was sent to.
func listenForQueries() (socket int, err error) {
	port := int(spec.ResolverAddress.Port())
	if socket, err = unix.Socket(unix.AF_INET6, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		return socket, cmp.Or(unix.SetsockoptInt(socket, unix.SOL_IPV6, unix.IPV6_RECVPKTINFO, 1),
			unix.SetsockoptInt(socket, unix.SOL_IP, unix.IP_FREEBIND, 1), unix.Bind(socket, &unix.SockaddrInet6{Port: port}))
	}
	if socket, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, err
	}
	return socket,
		cmp.Or(unix.SetsockoptInt(socket, unix.SOL_IP, unix.IP_PKTINFO, 1),
			unix.Bind(socket, &unix.SockaddrInet4{Port: port}))
}

// bind takes a port of 127.0.0.1.
func bind(kind int, port uint16) (socket int, err error) {
	if socket, err = unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, err
	}
	return socket, unix.Bind(socket, &unix.SockaddrInet4{Addr: spec.ResolverAddress.Addr().As4(), Port: int(port)})
}

// handOver gives the supervisor its sockets. It keeps the command from being given the gateway's port for a server of
// its own.
func (n network) handOver(gateway uint16, send func([]int) error) error {
	if gateway != 0 {
		if _, err := bind(unix.SOCK_STREAM, gateway); err != nil {
			return err
		}
	}
	err := send(n.forRelay)
	for _, socket := range n.forRelay {
		_ = unix.Close(socket)
	}
	return err
}

// claimAllAddresses is "ip route add local default dev lo". A query to any name server then reaches the resolver.
func claimAllAddresses(family uint8) error {
	type request struct {
		header    unix.NlMsghdr
		route     unix.RtMsg
		attribute unix.RtAttr
		device    uint32
	}
	message, _ := binary.Append(nil, binary.NativeEndian, request{
		unix.NlMsghdr{
			Len:   uint32(binary.Size(request{})),
			Type:  unix.RTM_NEWROUTE,
			Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE | unix.NLM_F_ACK,
		},
		unix.RtMsg{
			Family:   family,
			Table:    unix.RT_TABLE_LOCAL,
			Protocol: unix.RTPROT_STATIC,
			Scope:    unix.RT_SCOPE_HOST,
			Type:     unix.RTN_LOCAL,
		},
		unix.RtAttr{Len: unix.SizeofRtAttr + 4, Type: unix.RTA_OIF},
		loopbackIndex,
	})
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if _, err := unix.Write(socket, message); err != nil {
		return err
	}
	reply := make([]byte, 256)
	if _, err := unix.Read(socket, reply); err != nil {
		return err
	}
	if errno := -int32(binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:])); errno != 0 {
		return unix.Errno(errno)
	}
	return nil
}
