package sandboxinit

import (
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/relay"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// loopbackIndex is the same in every new network namespace.
const loopbackIndex = 1

func raiseLoopback() error {
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// openRelaySockets hands over the resolver's UDP socket, and then a listener for each port.
func openRelaySockets(spec sandbox.Spec, handOver func([]int) error) error {
	resolver := &unix.SockaddrInet4{Addr: relay.ResolverAddress.Addr().As4(), Port: int(relay.ResolverAddress.Port())}
	opens := []func() (int, error){func() (int, error) { return open(unix.AF_INET, unix.SOCK_DGRAM, resolver) }}
	ports := endpoint.Ports(spec.Endpoints)
	if !slices.Contains(ports, relay.ResolverAddress.Port()) {
		opens = append(opens, func() (int, error) { return open(unix.AF_INET, unix.SOCK_STREAM, resolver) })
	}
	for _, port := range ports {
		opens = append(opens, func() (int, error) { return listenEverywhere(int(port)) })
	}
	if len(ports) > 0 {
		_ = claimAllAddresses(unix.AF_INET6) // The machine may have no IPv6.
		if err := claimAllAddresses(unix.AF_INET); err != nil {
			return err
		}
	}
	for batch := range slices.Chunk(opens, ipc.MaxDescriptors) {
		sockets := make([]int, len(batch))
		for i, open := range batch {
			var err error
			if sockets[i], err = open(); err != nil {
				return err
			}
		}
		if err := handOver(sockets); err != nil {
			return err
		}
		for _, socket := range sockets {
			_ = unix.Close(socket)
		}
	}
	return nil
}

func listenEverywhere(port int) (socket int, err error) {
	if socket, err = open(unix.AF_INET6, unix.SOCK_STREAM, &unix.SockaddrInet6{Port: port}); errors.Is(err, unix.EAFNOSUPPORT) {
		return open(unix.AF_INET, unix.SOCK_STREAM, &unix.SockaddrInet4{Port: port})
	}
	return socket, err
}

func open(family, kind int, address unix.Sockaddr) (socket int, err error) {
	if socket, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, err
	}
	if err = unix.Bind(socket, address); err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(socket, unix.SOMAXCONN)
	}
	return socket, err
}

// claimAllAddresses is "ip route add local default dev lo". A connection to any address then reaches the port's listener,
// which can see where it was meant to go.
func claimAllAddresses(family uint8) error {
	type request struct {
		header    unix.NlMsghdr
		route     unix.RtMsg
		attribute unix.RtAttr
		device    uint32
	}
	message, _ := binary.Append(nil, binary.NativeEndian, request{
		unix.NlMsghdr{Len: uint32(binary.Size(request{})), Type: unix.RTM_NEWROUTE, Flags: unix.NLM_F_REQUEST | unix.NLM_F_CREATE | unix.NLM_F_ACK},
		unix.RtMsg{Family: family, Table: unix.RT_TABLE_LOCAL, Protocol: unix.RTPROT_STATIC, Scope: unix.RT_SCOPE_HOST, Type: unix.RTN_LOCAL},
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
