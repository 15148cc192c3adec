// Package link is a stream of bytes between two machines that outlasts the connections which carry it. Each side keeps
// what the other has not acknowledged, and a new connection goes on from there, so nothing is lost or doubled.
//
// A frame is how many bytes its sender has received in all, the length of its data, and that data. An empty one is a
// heartbeat. The first on a connection is empty, and says where to go on.
package link

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"time"
)

const maxUnacknowledged = 8 << 20

// ErrLost ends a link whose other side has been silent for too long.
var ErrLost = errors.New("the link is lost")

// Timing follows from the longest outage that a link is to outlast.
type Timing struct {
	// A connection that has been silent for Silence is given up, and a link after Patience.
	Heartbeat, Silence, Patience time.Duration
}

// For leaves time to connect again after the outage.
func For(outage time.Duration) Timing {
	silence := min(max(outage/2, 3*time.Second), 15*time.Second)
	return Timing{Heartbeat: silence / 6, Silence: silence, Patience: outage + max(silence, 5*time.Second)}
}

// Link is one side. It needs a goroutine that reads it without delay.
type Link struct {
	timing Timing
	done   chan struct{}
	// lost fires after Patience without a frame.
	lost *time.Timer

	mu      sync.Mutex
	changed sync.Cond
	// out has all that was written after the first acknowledged bytes.
	out, in                bytes.Buffer
	acknowledged, received uint64
	current                *connection
	err                    error
}

// New starts the clock.
func New(timing Timing) *Link {
	l := &Link{timing: timing, done: make(chan struct{})}
	l.changed.L = &l.mu
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lost = time.AfterFunc(timing.Patience, func() { l.End(ErrLost) })
	return l
}

func (l *Link) Write(data []byte) (int, error) {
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
func (l *Link) Read(p []byte) (int, error) {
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
func (l *Link) Close() error {
	l.End(io.EOF)
	return nil
}

// End gives the link its cause, unless it has one.
func (l *Link) End(cause error) {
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
func (l *Link) Done() <-chan struct{} { return l.done }

// Err is nil until then.
func (l *Link) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// IsUp reports whether the link has a connection that has not been given up.
func (l *Link) IsUp() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current != nil && l.err == nil
}
