package remote

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// outagePatience is how long a run that has not started waits for a link that is down.
const outagePatience = 20 * time.Second

// Request is a call, with all that goes with it.
type Request struct {
	Destination
	Call  Call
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
func (c *Client) Do(ctx context.Context, run Request) (end End, failure *Failure) {
	var err error
	// A daemon that has been idle may have gone unnoticed.
	for attempt := 0; attempt == 0 || attempt == 1 && run.Target.IsSSH() && errors.Is(err, errStale) && ctx.Err() == nil; attempt++ {
		s := c.join(run.Destination)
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
	return end, &Failure{fault.New(shared.CodeTargetUnavailable, "The command was not started on the target %s: %v.", run.Target.Name, err), true, IsTransient(err)}
}

// call is a run's stream.
type call struct {
	Request
	stream *yamux.Stream
	from   *gob.Decoder
	// first is what the far side answered to the files.
	first Notice

	mu sync.Mutex
	to *gob.Encoder
}

func (c *call) send(order Order) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.to.Encode(order)
}

// prepare does all that can be taken back.
func (c *Client) prepare(ctx context.Context, s *session, run Request) (*call, error) {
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
	next := &call{Request: run, stream: stream, to: gob.NewEncoder(stream), from: gob.NewDecoder(bufio.NewReader(stream))}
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
	encoded, err := Encode(c.Call)
	if err != nil {
		return refusal{fault.New(shared.CodeInvalidConfig, "The request cannot be sent to a target: %v.", err)}
	}
	if err = c.send(Order{Call: encoded}); err == nil {
		err = c.Files.send(c.send)
	}
	if err == nil {
		err = c.send(Order{Sent: true})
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

// follow starts the command, and passes on what it does.
func (c *Client) follow(ctx context.Context, s *session, call *call) (end End, failure *Failure) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ended, credits := make(chan struct{}), make(chan struct{}, InputCredit)
	defer close(ended)
	defer func() { go call.stream.Close() }()
	notice := call.first
	if notice.IsReady {
		_ = call.send(Order{Go: true}) // Receiving reports a link that has ended.
		go call.passCancels(ctx, s.link, ended)
		if call.Stdin != nil {
			go call.passInput(credits, ended, cancel)
		}
	}
	for notice.End == nil {
		if notice.Event != nil {
			call.Sink.Send(*notice.Event)
		} else if notice.WantsInput && len(credits) < cap(credits) {
			credits <- struct{}{}
		}
		notice = Notice{}
		if call.from.Decode(&notice) != nil {
			return end, c.lose(s, call.Request)
		}
	}
	if err := json.Unmarshal(notice.End, &end); err != nil {
		return end, &Failure{Fault: fault.New(shared.CodeTargetLost, "The answer of the target %s cannot be read: %v.", call.Target.Name, err)}
	}
	switch result := &end.Result; {
	case result.ErrorCode != shared.CodeCancelled:
	case ctx.Err() != nil:
		result.ErrorMessage = fault.Cancelled(ctx, strings.TrimSuffix(result.ErrorMessage, ".")).Message
	case end.WasEvicted:
		cause := cmp.Or(s.way.Explain(context.WithoutCancel(ctx)), "the adapter's process there was told to end")
		result.ErrorCode, result.ErrorMessage = shared.CodeTargetLost, fmt.Sprintf("The run on the target %s was stopped, because %s.", call.Target.Name, cause)
	}
	return end, nil
}

// passCancels gives up on a run that is to be killed while its link is down.
func (c *call) passCancels(ctx context.Context, l *link, ended <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-ended:
		return
	}
	go func() { _ = c.send(Order{Cancel: true, Kill: isClosed(c.Kill)}) }()
	select {
	case <-c.Kill:
		go func() { _ = c.send(Order{Cancel: true, Kill: true}) }()
	case <-ended:
		return
	}
	for l.IsUp() {
		select {
		case <-time.After(time.Second):
		case <-ended:
			return
		}
	}
	_ = c.stream.SetReadDeadline(time.Now())
}

func (c *call) passInput(credits, ended <-chan struct{}, cancel context.CancelCauseFunc) {
	buffer := make([]byte, pieceBytes)
	for sent := 0; ; sent++ {
		if sent >= InputCredit {
			select {
			case <-credits:
			case <-ended:
				return
			}
		}
		n, err := io.ReadAtLeast(c.Stdin, buffer, 1)
		if err != nil && !errors.Is(err, io.EOF) {
			cancel(fmt.Errorf("its input could not be read: %w", err))
			return
		}
		if c.send(Order{Data: buffer[:n]}) != nil || err != nil {
			return
		}
	}
}

// lose waits until the far side must have stopped the run by itself, so that no second attempt can overlap it.
func (c *Client) lose(s *session, run Request) *Failure {
	const margin = 2 * time.Second
	code, wait := shared.CodeTargetLost, run.Grace+margin
	cause := fmt.Sprintf("it has not answered for %v (disconnectSec)%s", run.Target.Disconnect, c.lastFailure(s))
	if ended, hasEnded := errors.AsType[*daemonGone](s.link.Err()); hasEnded {
		code, cause = ended.Code, ended.Cause
		if ended.IsStopped {
			wait = 0
		}
	} else if errors.Is(s.link.Err(), ErrLost) {
		wait += timingFor(run.Target.Disconnect).Silence // It may have heard this side for that much longer.
	} else {
		cause = "its link is down, or has ended"
	}
	state := "Its command has been stopped."
	select {
	case <-time.After(wait):
	case <-run.Kill:
		state = "Its command may still be stopping."
	}
	return &Failure{Fault: fault.New(code, "The run on the target %s is lost, because %s. %s", run.Target.Name, cause, state).Remedy("Check what it had done before you run it again.")}
}
