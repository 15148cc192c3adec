//go:build unix

package process

import (
	"bufio"
	"encoding/gob"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Role is the argument that makes this binary a helper.
type Role string

// The helpers.
const (
	Supervisor Role = "(supervisor)"
	Confine    Role = "(confine)"
	Init       Role = "(sandbox init)"
	Probe      Role = "(probe)"
)

// channelFD is where a helper finds its end of the channel.
const channelFD = 3

// Args returns the command line of a helper.
func (r Role) Args() []string { return []string{os.Args[0], string(r)} }

// Adopt returns the channel to this process's parent if it was started in the role, and otherwise nil.
func (r Role) Adopt() *Channel {
	if len(os.Args) != 2 || os.Args[1] != string(r) {
		return nil
	}
	parent, err := openChannel(channelFD)
	if err != nil {
		os.Exit(1)
	}
	return parent
}

// HelperEnv keeps a helper small, and free of the host's variables.
func HelperEnv() []string {
	return []string{"GOMAXPROCS=1", "GOGC=50", "GORACE=" + os.Getenv("GORACE")}
}

// maxDescriptors is the most that can go with one value.
const maxDescriptors = 8

// Channel carries values and descriptors between two processes of this binary. It closes when the other side dies,
// however that happens.
type Channel struct {
	conn *net.UnixConn
	// rights are the descriptors for the next write.
	rights   []byte
	encoder  *gob.Encoder
	decoder  *gob.Decoder
	control  []byte
	received []int
}

// NewChannel returns a channel, and the other end to give to a child.
func NewChannel() (*Channel, *os.File, error) {
	syscall.ForkLock.RLock() // Not every system can set close-on-exec atomically.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(ends[0])
		unix.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	own, err := openChannel(ends[0])
	if err != nil {
		_ = unix.Close(ends[1])
		return nil, nil, err
	}
	return own, os.NewFile(uintptr(ends[1]), "channel"), nil
}

// openChannel takes over the descriptor.
func openChannel(fd int) (*Channel, error) {
	file := os.NewFile(uintptr(fd), "channel")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	c := &Channel{conn: conn.(*net.UnixConn), control: make([]byte, unix.CmsgSpace(4*maxDescriptors))}
	c.encoder = gob.NewEncoder(c)
	c.decoder = gob.NewDecoder(bufio.NewReaderSize(c, 32<<10))
	return c, nil
}

// Send passes a value, and copies of the descriptors.
func (c *Channel) Send(value any, descriptors ...int) error {
	if len(descriptors) > 0 {
		c.rights = unix.UnixRights(descriptors...)
	}
	return c.encoder.Encode(value)
}

// Write serves the encoder.
func (c *Channel) Write(p []byte) (int, error) {
	n, _, err := c.conn.WriteMsgUnix(p, c.rights, nil)
	c.rights = nil
	if err == nil && n < len(p) {
		_, err = c.conn.Write(p[n:])
	}
	return len(p), err
}

// Read serves the decoder, and keeps the descriptors that come with the bytes.
func (c *Channel) Read(p []byte) (int, error) {
	n, controlLen, _, _, err := c.conn.ReadMsgUnix(p, c.control)
	if err != nil {
		return 0, err
	}
	messages, _ := unix.ParseSocketControlMessage(c.control[:controlLen])
	for _, message := range messages {
		descriptors, _ := unix.ParseUnixRights(&message)
		c.received = append(c.received, descriptors...)
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

// Receive waits for the next value.
func (c *Channel) Receive(value any) error {
	return c.decoder.Decode(value)
}

// TakeDescriptors hands over those received so far.
func (c *Channel) TakeDescriptors() []int {
	taken := c.received
	c.received = nil
	return taken
}

// Close may be called at any time, and interrupts Send and Receive.
func (c *Channel) Close() {
	_ = c.conn.Close()
}
