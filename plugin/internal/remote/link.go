package remote

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"sync"
	"time"
)

// A link is a stream of bytes between two machines that outlasts the connections which carry it. Each side keeps
// what the other has not acknowledged, and a new connection goes on from there, so nothing is lost or doubled.
//
// A frame is how many bytes its sender has received in all, the length of its data, and that data. An empty one is a
// heartbeat. The first on a connection is empty, and says where to go on.

const maxUnacknowledged = 8 << 20

// errLost ends a link that has made no progress for too long.
var errLost = errors.New("the link is lost")

// timing follows from the longest outage that a link is to outlast.
type timing struct {
	// A connection is given up after Silence without a byte, and a link after Timeout without progress.
	Heartbeat, Silence, Timeout time.Duration
}

// timingFor leaves time to connect again after the outage.
func timingFor(outage time.Duration) timing {
	silence := min(max(outage/2, 3*time.Second), 15*time.Second)
	return timing{Heartbeat: silence / 6, Silence: silence, Timeout: outage + max(silence, 5*time.Second)}
}

// link is one side. It needs a goroutine that reads it without delay.
type link struct {
	timing timing
	done   chan struct{}
	// lost fires after Timeout without progress.
	lost *time.Timer

	mu      sync.Mutex
	changed sync.Cond
	// out has all that was written after the first acknowledged bytes.
	out, in                bytes.Buffer
	acknowledged, received uint64
	current                *connection
	err                    error
}

// newLink starts the clock.
func newLink(timing timing) *link {
	l := &link{timing: timing, done: make(chan struct{})}
	l.changed.L = &l.mu
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lost = time.AfterFunc(timing.Timeout, func() { l.End(errLost) })
	return l
}

func (l *link) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.out.Len() >= maxUnacknowledged && l.err == nil {
		l.changed.Wait()
	}
	if l.err != nil {
		return 0, l.err
	}
	l.out.Write(data)
	l.current.wake()
	return len(data), nil
}

// Read gives all that has arrived before it gives the link's end.
func (l *link) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.in.Len() == 0 {
		if l.err != nil {
			return 0, l.err
		}
		l.changed.Wait()
	}
	return l.in.Read(p)
}

// Close ends the link on both sides, if it has a connection.
func (l *link) Close() error {
	l.End(io.EOF)
	return nil
}

// End gives the link its cause, unless it has one.
func (l *link) End(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = cause
		l.lost.Stop()
		close(l.done)
		l.changed.Broadcast()
		l.current.wake()
	}
}

// Done is closed when the link has ended.
func (l *link) Done() <-chan struct{} { return l.done }

// Err is nil until then.
func (l *link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// IsUp reports whether the link has a connection that has not been given up.
func (l *link) IsUp() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current != nil && l.err == nil
}

const (
	headerBytes, maxDataBytes = 12, 128 << 10
	// farewell in place of a length ends the link.
	farewell = math.MaxUint32
	// acknowledgeBytes is how much is received before that is said without waiting for a heartbeat.
	acknowledgeBytes = 1 << 20
)

var errBroken = errors.New("the connection carries something else than this link's frames")

// connection is one carrier's time with a link. The link's lock covers its fields.
type connection struct {
	hangUp func()
	work   chan struct{}
	// isPlaced is true once the other side has said where to go on, which is then sent.
	isPlaced   bool
	sent, told uint64
}

func (c *connection) wake() {
	if c != nil {
		select {
		case c.work <- struct{}{}:
		default:
		}
	}
}

// Carry runs the link over a connection, in place of any other, until that fails or the link ends. Closing the carrier
// must end its reads and writes.
func (l *link) Carry(carrier io.ReadWriteCloser) {
	ended := make(chan struct{})
	c := &connection{work: make(chan struct{}, 1), hangUp: sync.OnceFunc(func() {
		close(ended)
		_ = carrier.Close()
	})}
	l.mu.Lock()
	old := l.current
	l.current = c
	l.mu.Unlock()
	if old != nil {
		old.hangUp()
	}
	silent := time.AfterFunc(l.timing.Silence, c.hangUp)
	defer silent.Stop()
	var sending sync.WaitGroup
	sending.Go(func() {
		if l.send(c, carrier, ended) != nil {
			c.hangUp()
		}
	})
	from := bufio.NewReaderSize(watchedReader{carrier, func() { silent.Reset(l.timing.Silence) }}, 2*maxDataBytes)
	for err := error(nil); err == nil; {
		err = l.receive(c, from)
	}
	c.hangUp()
	sending.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current == c {
		l.current = nil
	}
}

// send returns nil after a farewell, which the other side answers by hanging up.
func (l *link) send(c *connection, to io.Writer, ended <-chan struct{}) error {
	heartbeat := time.NewTicker(l.timing.Heartbeat)
	defer heartbeat.Stop()
	frame := make([]byte, 0, headerBytes+maxDataBytes)
	for isDue, isFirst := true, true; ; isFirst = false {
		l.mu.Lock()
		var data []byte
		if c.isPlaced && !isFirst && l.current == c {
			data = l.out.Bytes()[c.sent-l.acknowledged:]
			data = data[:min(len(data), maxDataBytes)]
		}
		length, isLast := uint32(len(data)), l.err != nil && len(data) == 0
		if isLast {
			length = farewell
		}
		isDue = isDue || length > 0 || l.received-c.told >= acknowledgeBytes
		if isDue {
			c.sent, c.told = c.sent+uint64(len(data)), l.received
			frame = append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(frame[:0], l.received), length), data...)
		}
		l.mu.Unlock()
		if isDue {
			if _, err := to.Write(frame); err != nil || isLast {
				return err
			}
			isDue = false
			continue
		}
		select {
		case <-c.work:
		case <-heartbeat.C:
			isDue = true
		case <-ended:
			return nil
		}
	}
}

// watchedReader calls onBytes whenever some have come.
type watchedReader struct {
	io.Reader
	onBytes func()
}

func (r watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if n > 0 {
		r.onBytes()
	}
	return n, err
}

// receive takes a frame's data as it comes, so that a slow connection which breaks has still made progress.
func (l *link) receive(c *connection, from *bufio.Reader) error {
	var header [headerBytes]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return err
	}
	acknowledged, length := binary.BigEndian.Uint64(header[:]), binary.BigEndian.Uint32(header[8:])
	if length == farewell {
		l.End(io.EOF)
	}
	if length > maxDataBytes || !l.acknowledge(c, acknowledged) {
		return errBroken
	}
	for left := int(length); left > 0; {
		if _, err := from.Peek(1); err != nil {
			return err
		}
		data, _ := from.Peek(min(left, from.Buffered()))
		if !l.take(c, data) {
			return errBroken
		}
		taken, _ := from.Discard(len(data))
		left -= taken
	}
	return nil
}

// acknowledge drops what the other side has received. That is progress, and so is a heartbeat while nothing waits. A
// connection's first frame is not, or a link that connects again and again and carries nothing would last for ever.
func (l *link) acknowledge(c *connection, count uint64) (isValid bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != c || count < l.acknowledged || count-l.acknowledged > uint64(l.out.Len()) ||
		c.isPlaced && count > c.sent {
		return false
	}
	if count > l.acknowledged || c.isPlaced && l.out.Len() == 0 {
		l.noteProgress()
	}
	l.out.Next(int(count - l.acknowledged))
	l.acknowledged = count
	if !c.isPlaced {
		c.isPlaced, c.sent = true, count
		c.wake()
	}
	return true
}

func (l *link) take(c *connection, data []byte) (isCurrent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != c {
		return false
	}
	l.in.Write(data)
	if l.received += uint64(len(data)); l.received-c.told >= acknowledgeBytes {
		c.wake()
	}
	l.noteProgress()
	return true
}

// noteProgress needs the lock.
func (l *link) noteProgress() {
	if l.err == nil {
		l.lost.Reset(l.timing.Timeout)
	}
	l.changed.Broadcast()
}

// Farewell returns the frame that ends a link.
func Farewell() []byte { return binary.BigEndian.AppendUint32(make([]byte, 8), farewell) }
