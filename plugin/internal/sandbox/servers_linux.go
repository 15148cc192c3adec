//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// servers are the sockets on which a basic sandbox listens. A copy would keep one open after the command has closed it,
// so each is put into an epoll set instead, from which the kernel takes it at its last close.
type servers struct {
	set   int
	known map[uint64]server
}

// server has an address if it is for TCP, and otherwise a name.
type server struct {
	address    netip.AddrPort
	isIPv6Only bool
	name       string
}

func (s *servers) add(own *copied) (err error) {
	if s.known == nil {
		if s.set, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
			return err
		}
		s.known = map[uint64]server{}
	}
	isIPv6Only, _ := unix.GetsockoptInt(own.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY) // Other sockets lack the option.
	added := server{address: process.LocalAddress(own.fd), isIPv6Only: isIPv6Only == 1}
	if address, _ := unix.Getsockname(own.fd); own.kind == unixSocket && address != nil {
		added.name = address.(*unix.SockaddrUnix).Name
	}
	s.forgetEnded()
	s.known[own.id.inode] = added
	// With no events asked for, the set reports only a socket that was shut down. An inode fits the event's data.
	return unix.EpollCtl(s.set, unix.EPOLL_CTL_ADD, own.fd, &unix.EpollEvent{Fd: int32(own.id.inode)})
}

// forgetEnded must come before any judgement, since another program may have the address of a server that has ended.
func (s *servers) forgetEnded() {
	if len(s.known) == 0 {
		return
	}
	open, _ := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", s.set)) // Then none counts as open.
	shutDown := make([]unix.EpollEvent, len(s.known))
	count, _ := unix.EpollWait(s.set, shutDown, 0)
	maps.DeleteFunc(s.known, func(inode uint64, _ server) bool {
		return !bytes.Contains(open, fmt.Appendf(nil, " ino:%x ", inode)) ||
			slices.ContainsFunc(shutDown[:max(count, 0)], func(e unix.EpollEvent) bool { return e.Fd == int32(inode) })
	})
}

func (s *servers) has(id fileID) bool {
	_, isKnown := s.known[id.inode]
	return isKnown
}

// hasName takes an abstract name, with "@" for its first byte.
func (s *servers) hasName(name string) bool {
	s.forgetEnded()
	return slices.ContainsFunc(slices.Collect(maps.Values(s.known)), func(each server) bool { return each.name == name })
}

// at returns where to connect, if the address leads to one of the servers.
func (s *servers) at(to netip.AddrPort) (_ netip.AddrPort, isOwn bool) {
	s.forgetEnded()
	asked, loopback := to.Addr(), netip.IPv6Loopback()
	if asked.Is4() {
		loopback = spec.ResolverAddress.Addr()
	}
	if asked.IsUnspecified() {
		asked = loopback
	}
	for _, each := range s.known {
		bound := each.address.Addr()
		takesFamily := bound.Is4() == asked.Is4() || bound.Is6() && !each.isIPv6Only
		switch {
		case each.name != "" || each.address.Port() != to.Port() || spec.StandIns.Contains(asked):
		case bound == asked:
			return each.address, true
		case bound.IsUnspecified() && takesFamily && (asked.IsLoopback() || slices.Contains(spec.OwnAddresses(), asked)):
			return netip.AddrPortFrom(loopback, to.Port()), true
		}
	}
	return netip.AddrPort{}, false
}

func (s *servers) close() {
	if s.known != nil {
		_ = unix.Close(s.set)
	}
}
