//go:build unix

package supervise

import (
	"bufio"
	"bytes"
	"encoding/gob"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// channelFD is where a helper process finds its end of the channel.
const channelFD = 3

const maxDescriptors = 4

// channel carries values and descriptors between two processes of this binary. Its end is also the lifeline: it closes
// when the other side dies, however that happens.
type channel struct {
	conn     *net.UnixConn
	outgoing bytes.Buffer
	encoder  *gob.Encoder
	decoder  *gob.Decoder
	control  []byte
	received []int
}

// newChannel returns a channel, and the other end to give to a child.
func newChannel() (*channel, *os.File, error) {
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
func openChannel(fd int) (*channel, error) {
	file := os.NewFile(uintptr(fd), "channel")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	c := &channel{conn: conn.(*net.UnixConn), control: make([]byte, unix.CmsgSpace(4*maxDescriptors))}
	c.encoder = gob.NewEncoder(&c.outgoing)
	c.decoder = gob.NewDecoder(bufio.NewReaderSize(c, 32<<10))
	return c, nil
}

func (c *channel) send(value any, descriptors ...int) error {
	c.outgoing.Reset()
	if err := c.encoder.Encode(value); err != nil {
		return err
	}
	var rights []byte
	if len(descriptors) > 0 {
		rights = unix.UnixRights(descriptors...)
	}
	n, _, err := c.conn.WriteMsgUnix(c.outgoing.Bytes(), rights, nil)
	if err == nil && n < c.outgoing.Len() {
		_, err = c.conn.Write(c.outgoing.Bytes()[n:])
	}
	return err
}

// Read serves the decoder, and keeps the descriptors that come with the bytes.
func (c *channel) Read(p []byte) (int, error) {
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

func (c *channel) receive(value any) error {
	return c.decoder.Decode(value)
}

// takeDescriptors hands over those received so far.
func (c *channel) takeDescriptors() []int {
	taken := c.received
	c.received = nil
	return taken
}

func (c *channel) close() {
	_ = c.conn.Close()
}

// order goes from the plugin to a supervisor: a job, or a request to stop the current one.
type order struct {
	Job  *Job
	Stop Reason
	Kill bool
	// pipes come with a job: the read ends of stdout and stderr, then their write ends.
	pipes []int
}

// notice goes from a supervisor to the plugin. An empty one says that the supervisor is up.
type notice struct {
	PID     int
	Outcome *Outcome
}
