//go:build unix

package transport

import (
	"errors"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// offerFile lets the first to connect to the socket have the file. gRPC itself carries no descriptors.
func offerFile(file *os.File) (socket string, withdraw func(), err error) {
	dir, err := os.MkdirTemp("", "stdin")
	if err != nil {
		return "", nil, err
	}
	socket = filepath.Join(dir, "s")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return "", nil, errors.Join(err, os.Remove(dir))
	}
	withdraw = func() { _, _ = listener.Close(), os.Remove(dir) }
	go func() {
		conn, err := listener.AcceptUnix()
		withdraw()
		if err != nil {
			return
		}
		defer conn.Close()
		if raw, err := file.SyscallConn(); err == nil {
			// The plugin says that it got none.
			_ = raw.Control(func(fd uintptr) { _, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(fd)), nil) })
		}
	}()
	return socket, withdraw, nil
}

func takeFile(socket string) (*os.File, error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	messages, _ := unix.ParseSocketControlMessage(control[:n])
	for _, message := range messages {
		if fds, _ := unix.ParseUnixRights(&message); len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "stdin"), nil
		}
	}
	return nil, errors.Join(errors.New("no descriptor came"), err)
}

// watchHost returns a channel that closes when the host dies, which shows as a hang-up on the pipe of the handshake.
func watchHost() <-chan struct{} {
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		for {
			_, err := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdout), Events: unix.POLLHUP}}, -1)
			if !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
	return gone
}
