//go:build linux && (amd64 || arm64)

package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// A basic sandbox shares the machine's network. Unless it may use all of that, its guard makes each of its sockets, and
// carries out each connect and listen. No such call on a TCP socket is ever left to the command.

// newSocket answers socket.
func (g *guard) newSocket(q question) (_ int, err error) {
	family, kind, protocol := int(int32(q.args[0])), int(q.args[1]&socketTypeMask), int(int32(q.args[2]))
	flags := int(q.args[1]&unix.SOCK_NONBLOCK) | unix.SOCK_CLOEXEC
	own := &copied{kind: tcpSocket, family: family}
	switch {
	case family == unix.AF_UNIX:
		own.kind = unixSocket
		own.fd, err = unix.Socket(family, kind|flags, protocol)
	case kind == unix.SOCK_STREAM && (protocol == 0 || protocol == unix.IPPROTO_TCP):
		own.fd, err = unix.Socket(family, kind|flags, protocol)
	case kind == unix.SOCK_DGRAM && (protocol == 0 || protocol == unix.IPPROTO_UDP):
		own.kind = querySocket
		own.fd, err = g.newQuerySocket(flags)
	default:
		err = unix.EPROTONOSUPPORT
	}
	if err != nil {
		return -1, err
	}
	own.id = fileID{inode: inodeOf(own.fd)}
	return g.copies.give(g.listener, q, own, q.args[1])
}

// bind opens nothing to anyone, so it is not judged. The guard does it to free a port that only its own copy of a
// closed socket still has, as after a program has looked for a free port.
func (g *guard) bind(q question) {
	c := caller(q.thread)
	own := g.copies.of(c, q.args[0])
	if own == nil || own.kind == unixSocket { // Landlock judges the path.
		g.proceed(q)
		return
	}
	address, err := c.readAddress(q.args[1], q.args[2])
	if err != nil || own.kind == querySocket {
		g.reply(q, 0, err)
		return
	}
	to, _ := parseAddress(address)
	if !to.IsValid() {
		g.reply(q, 0, unix.EAFNOSUPPORT)
		return
	}
	// A server gets only what comes through the loopback device, and so nothing that is sent to another address.
	if at := to.Addr(); !at.IsLoopback() && !at.IsUnspecified() && slices.Contains(spec.OwnAddresses(), at) {
		to = netip.AddrPortFrom(netip.IPv4Unspecified(), to.Port())
	}
	if own.family == unix.AF_INET6 && to.Addr().IsUnspecified() {
		to = netip.AddrPortFrom(netip.IPv6Unspecified(), to.Port())
	}
	if err = unix.Bind(own.fd, process.SocketAddress(own.family, to)); errors.Is(err, unix.EADDRINUSE) {
		if g.copies.prune(); g.copies.byID[own.id] == own {
			err = unix.Bind(own.fd, process.SocketAddress(own.family, to))
		}
	}
	g.reply(q, 0, err)
}

func (g *guard) listen(q question) error {
	c := caller(q.thread)
	own := g.copies.of(c, q.args[0])
	if own == nil {
		if id, _ := idOf(int(c), fmt.Sprint(int32(q.args[0]))); g.servers.has(id) {
			return nil // It only asks for another backlog.
		}
		return unix.EINVAL
	}
	if own.kind == tcpSocket {
		// Without a capability, a socket can be bound to a device once, and never to another.
		err := unix.BindToDevice(own.fd, "lo")
		if device, _ := unix.GetsockoptString(own.fd, unix.SOL_SOCKET, unix.SO_BINDTODEVICE); device != "lo" {
			return cmp.Or(err, error(unix.EACCES))
		}
		// While Paperclip restarts, its port is free, and other runs would send their tokens there.
		if slices.Contains(g.Relay.APIPorts, process.LocalAddress(own.fd).Port()) {
			return unix.EADDRINUSE
		}
	}
	if err := unix.Listen(own.fd, int(int32(q.args[1]))); err != nil {
		return err
	}
	defer g.copies.drop(own)
	return g.servers.add(own)
}

func (g *guard) connect(q question) {
	c := caller(q.thread)
	address, err := c.readAddress(q.args[1], q.args[2])
	if err != nil {
		g.reply(q, 0, err)
		return
	}
	to, _ := parseAddress(address)
	switch own := g.copies.of(c, q.args[0]); {
	case own == nil && isUnixAddress(address) && g.ABI >= spec.ABIUnixSockets:
		g.proceed(q) // It is a datagram socket. Landlock judges it, and forbids TCP should the caller swap the socket.
	case own == nil:
		g.reply(q, 0, unix.EISCONN)
	case own.kind == querySocket && to.Port() != spec.ResolverAddress.Port():
		g.reply(q, 0, unix.ENETUNREACH)
	case own.kind == querySocket:
		own.peer = to
		g.reply(q, 0, nil)
	case own.kind == unixSocket:
		g.reply(q, 0, g.connectUnix(c, own, address))
	case !to.IsValid():
		g.reply(q, 0, unix.EAFNOSUPPORT)
	case stateOf(own.fd) != unix.BPF_TCP_CLOSE:
		g.reply(q, 0, connectAgain(own.fd, stateOf(own.fd)))
	default:
		g.connectTCP(q, own, to)
	}
}

// connectUnix reaches only the run's own servers.
func (g *guard) connectUnix(c caller, own *copied, address []byte) error {
	if !isUnixAddress(address) {
		return unix.EAFNOSUPPORT
	}
	name := string(address[familyBytes:])
	if path, _, _ := strings.Cut(name, "\x00"); path != "" {
		file, err := openOwnSocket(c, path, g.started, func(fd int) bool {
			target, _ := os.Readlink(paths.OfDescriptor(fd))
			return g.CanWrite(target)
		})
		if err != nil {
			return err
		}
		defer unix.Close(file)
		name = paths.OfDescriptor(file)
	} else if name = "@" + strings.TrimPrefix(name, "\x00"); !g.servers.hasName(name) {
		return unix.EACCES
	}
	// The guard must not wait for room in the server's backlog.
	_, err := withoutBlocking(own.fd, func() error { return unix.Connect(own.fd, &unix.SockaddrUnix{Name: name}) })
	if err == nil {
		g.copies.drop(own)
	}
	return err
}

// connectTCP leaves all that may take time to a goroutine, which has a descriptor of its own.
func (g *guard) connectTCP(q question, own *copied, to netip.AddrPort) {
	socket, err := unix.FcntlInt(uintptr(own.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		g.reply(q, 0, err)
		return
	}
	server, isOwn := g.servers.at(to)
	go func() {
		isNonBlocking, err := withoutBlocking(socket, func() error {
			if isOwn {
				return process.StartConnect(socket, server)
			}
			return g.outside.Connect(socket, to)
		})
		if err == nil {
			err = g.awaitConnection(q, socket, isNonBlocking)
		}
		isOnItsWay := errors.Is(err, unix.EINPROGRESS) || errors.Is(err, unix.EINTR)
		if isOnItsWay {
			g.reply(q, 0, err)
			for stateOf(socket) == unix.BPF_TCP_SYN_SENT && !g.hasEnded.Load() {
				_, _ = unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLOUT}}, pollStepMs)
			}
		} else if err != nil {
			process.Disconnect(socket)
		}
		// Only the command's own descriptor may keep a connection open. One that has failed can be tried again.
		if err == nil || stateOf(socket) != unix.BPF_TCP_CLOSE {
			g.mu.Lock()
			g.copies.drop(own)
			g.mu.Unlock()
		}
		_ = unix.Close(socket)
		if !isOnItsWay {
			g.reply(q, 0, err)
		}
	}()
}

// withoutBlocking also returns whether the socket was set not to block before.
func withoutBlocking(socket int, call func() error) (isNonBlocking bool, err error) {
	if flags, _ := unix.FcntlInt(uintptr(socket), unix.F_GETFL, 0); flags&unix.O_NONBLOCK != 0 {
		return true, call()
	}
	return false, cmp.Or(unix.SetNonblock(socket, true), call(), unix.SetNonblock(socket, false))
}
