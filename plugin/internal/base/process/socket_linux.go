package process

import (
	"cmp"
	"errors"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SocketAddress spells an address for a socket of that family.
func SocketAddress(family int, address netip.AddrPort) unix.Sockaddr {
	if family == unix.AF_INET && address.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}
	}
	return &unix.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}
}

// LocalAddress returns the zero value for a socket that is not for IP.
func LocalAddress(socket int) netip.AddrPort {
	address, _ := unix.Getsockname(socket)
	switch own := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(own.Addr), uint16(own.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(own.Addr).Unmap(), uint16(own.Port))
	default:
		return netip.AddrPort{}
	}
}

// StartConnect takes a TCP socket that does not block. It fails only if the connection does so at once, and the socket
// can then be connected elsewhere.
func StartConnect(socket int, to netip.AddrPort) error {
	family, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN) // Then connect says what is wrong.
	if family == unix.AF_INET6 && to.Addr().Is4() {
		_ = unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if err := unix.Connect(socket, SocketAddress(family, to)); !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	// A reset after the handshake is for the command to meet.
	info, _ := unix.GetsockoptTCPInfo(socket, unix.IPPROTO_TCP, unix.TCP_INFO)
	if info == nil || info.State != unix.BPF_TCP_CLOSE || info.Bytes_acked > 0 {
		return nil
	}
	pending, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ERROR)
	Disconnect(socket)
	return cmp.Or(unix.Errno(pending), unix.ECONNREFUSED)
}

// Disconnect makes a TCP socket whose connection has failed ready for another.
func Disconnect(socket int) {
	var unspecified unix.RawSockaddr
	_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&unspecified)),
		unsafe.Sizeof(unspecified))
	_, _ = unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ERROR)
}
