package process

import (
	"cmp"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// connectMessage is a request or its reply. A reply may come with a socket.
type connectMessage struct {
	ID                  uint32
	Address             [16]byte
	Port                uint16
	IsIPv6, FoundNobody bool
	Errno               uint32
}

// ConnectProxy is one end of the connection. Each message is a packet, so that many can be under way.
type ConnectProxy struct {
	conn *net.UnixConn

	mu      sync.Mutex
	last    uint32
	waiting map[uint32]chan connectReply
}

type connectReply struct {
	socket int
	errno  unix.Errno
}

// ConnectProxyPair returns the descriptors of the two ends.
func ConnectProxyPair() ([2]int, error) {
	return unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
}

// OpenConnectProxy takes over the descriptor of an end.
func OpenConnectProxy(fd int) (*ConnectProxy, error) {
	file := os.NewFile(uintptr(fd), "connect proxy")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return &ConnectProxy{conn: conn.(*net.UnixConn)}, nil
}

// Close interrupts all that waits.
func (d *ConnectProxy) Close() error { return d.conn.Close() }

func (d *ConnectProxy) send(m connectMessage, control []byte) error {
	packet, _ := binary.Append(nil, binary.NativeEndian, m)
	_, _, err := d.conn.WriteMsgUnix(packet, control, nil)
	return err
}

func (d *ConnectProxy) receive() (m connectMessage, socket int, err error) {
	packet, control := make([]byte, binary.Size(m)), make([]byte, unix.CmsgSpace(4))
	n, controlLen, flags, _, err := d.conn.ReadMsgUnix(packet, control)
	if err != nil || n == 0 {
		return m, -1, cmp.Or(err, io.EOF)
	}
	_, err = binary.Decode(packet[:n], binary.NativeEndian, &m)
	if flags&unix.MSG_CTRUNC != 0 {
		m.Errno = uint32(unix.EMFILE)
	}
	parts, _ := unix.ParseSocketControlMessage(control[:controlLen])
	for _, part := range parts {
		if sockets, _ := unix.ParseUnixRights(&part); len(sockets) == 1 {
			return m, sockets[0], err
		}
	}
	return m, -1, err
}

// Receive is for the supervisor.
func (d *ConnectProxy) Receive() (ConnectRequest, error) {
	m, _, err := d.receive()
	return ConnectRequest{
		To:          netip.AddrPortFrom(netip.AddrFrom16(m.Address).Unmap(), m.Port),
		IsIPv6:      m.IsIPv6,
		FoundNobody: m.FoundNobody,
		id:          m.ID,
	}, err
}

// Reply takes over the socket, unless that is -1.
func (d *ConnectProxy) Reply(request ConnectRequest, socket int, errno unix.Errno) {
	var control []byte
	if socket >= 0 {
		control = unix.UnixRights(socket)
		defer unix.Close(socket)
	}
	_ = d.send(connectMessage{ID: request.id, Errno: uint32(errno)}, control) // The run may have ended.
}

// Ask is for the init process. It returns a socket, or an error, or neither if the address is the sandbox's own.
func (d *ConnectProxy) Ask(request ConnectRequest) (socket int, errno unix.Errno) {
	answer := make(chan connectReply, 1)
	d.mu.Lock()
	d.last++
	if d.last == 1 {
		d.waiting = map[uint32]chan connectReply{}
		go d.takeReplies()
	}
	id, isOpen := d.last, d.waiting != nil
	if isOpen {
		d.waiting[id] = answer
	}
	d.mu.Unlock()
	m := connectMessage{
		ID:          id,
		Address:     request.To.Addr().As16(),
		Port:        request.To.Port(),
		IsIPv6:      request.IsIPv6,
		FoundNobody: request.FoundNobody,
	}
	if !isOpen || d.send(m, nil) != nil {
		return -1, unix.ENETDOWN
	}
	got := <-answer
	return got.socket, got.errno
}

func (d *ConnectProxy) takeReplies() {
	for {
		m, socket, err := d.receive()
		d.mu.Lock()
		if err != nil {
			for _, answer := range d.waiting {
				answer <- connectReply{-1, unix.ENETDOWN}
			}
			d.waiting = nil
			d.mu.Unlock()
			return
		}
		d.waiting[m.ID] <- connectReply{socket, unix.Errno(m.Errno)}
		delete(d.waiting, m.ID)
		d.mu.Unlock()
	}
}
