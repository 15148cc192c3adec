package near

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote/reach"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote/wire"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// outagePatience is how long a run that has not started waits for a link that is down.
const outagePatience = 20 * time.Second

// Run is a call, with all that goes with it.
type Run struct {
	reach.Order
	Call  wire.Call
	Files *Files
	Stdin io.Reader
	Kill  <-chan struct{}
	Sink  shared.Sink
}

// Failure is a call without an answer.
type Failure struct {
	*fault.Fault
	// IsUnstarted is true when it is certain that no command began. IsTransient, when another try may succeed.
	IsUnstarted, IsTransient bool
}

var errStale = errors.New("the link ended before the run began")

// Do returns when the run has ended there, or must have.
func (c *Client) Do(ctx context.Context, run Run) (end wire.End, failure *Failure) {
	var err error
	// A daemon that has been idle may have gone unnoticed.
	for attempt := 0; attempt == 0 || attempt == 1 && run.Target.IsSSH() && errors.Is(err, errStale) && ctx.Err() == nil; attempt++ {
		s := c.join(run.Order)
		var call *call
		if call, err = c.prepare(ctx, s, run); err == nil {
			defer c.leave(s)
			return c.follow(ctx, s, call)
		}
		c.leave(s)
	}
	if problem, isRefusal := errors.AsType[refusal](err); isRefusal {
		return end, &Failure{Fault: problem.Fault, IsUnstarted: true}
	}
	if ctx.Err() != nil {
		return end, &Failure{Fault: fault.Cancelled(ctx, "Cancelled before the command started"), IsUnstarted: true}
	}
	return end, &Failure{fault.New(shared.CodeTargetUnavailable, "The command was not started on the target %s: %v.", run.Target.Name, err), true, reach.IsTransient(err)}
}

// call is a run's stream.
type call struct {
	Run
	stream *yamux.Stream
	from   *gob.Decoder
	// first is what the far side answered to the files.
	first wire.Notice

	mu sync.Mutex
	to *gob.Encoder
}

func (c *call) send(order wire.Order) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.to.Encode(order)
}

// prepare does all that can be taken back.
func (c *Client) prepare(ctx context.Context, s *session, run Run) (*call, error) {
	select {
	case <-s.opened:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.err != nil {
		return nil, s.err
	}
	stream, err := s.streams.OpenStream()
	if err != nil {
		c.retire(s)
		return nil, errStale
	}
	next := &call{Run: run, stream: stream, to: gob.NewEncoder(stream), from: gob.NewDecoder(bufio.NewReader(stream))}
	sent := make(chan error, 1)
	go func() { sent <- next.offer() }()
	if err = c.awaitOffer(ctx, s, sent); err == nil {
		return next, nil
	}
	_ = stream.SetDeadline(time.Now())
	go stream.Close() // That waits for a link that is down.
	return nil, err
}

func (c *call) offer() error {
	encoded, err := wire.Encode(c.Call)
	if err != nil {
		return refusal{fault.New(shared.CodeInvalidConfig, "The request cannot be sent to a target: %v.", err)}
	}
	if err = c.send(wire.Order{Call: encoded}); err == nil {
		err = c.Files.send(c.send)
	}
	if err == nil {
		err = c.send(wire.Order{Sent: true})
	}
	if err == nil {
		err = c.from.Decode(&c.first)
	}
	return err
}

func (c *Client) awaitOffer(ctx context.Context, s *session, sent <-chan error) error {
	for lastUp := time.Now(); ; {
		select {
		case err := <-sent:
			if _, isRefusal := errors.AsType[refusal](err); err == nil || isRefusal {
				return err
			}
			c.retire(s)
			return fmt.Errorf("%w (%v)", errStale, s.link.Err()) //nolint:errorlint // It is only quoted.
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
		if s.link.IsUp() {
			lastUp = time.Now()
		} else if time.Since(lastUp) > outagePatience {
			return errors.New("the link to it is down" + c.lastFailure(s))
		}
	}
}

func (c *Client) lastFailure(s *session) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.lastFailure == nil {
		return ""
	}
	return fmt.Sprintf(" (%v)", s.lastFailure)
}
