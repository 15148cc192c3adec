package remote

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

// uploadOutageTimeout is how long a run that has not started waits for a link that is down.
const uploadOutageTimeout = 20 * time.Second

// Call is a request on its way to a target.
type Call struct {
	Destination
	Header  Header
	Files   Files
	Request shared.Request
}

// Failure is a call that the target did not answer.
type Failure struct {
	*fault.Fault
	// IsUnstarted is true when it is certain that no command began. isTransient, when another try may succeed.
	IsUnstarted, IsTransient bool
}

var errStale = errors.New("the link ended before the run began")

// Execute returns when the run has ended there, or must have.
func (c *Client) Execute(ctx context.Context, call Call, sink shared.Sink) (result shared.Result, failure *Failure) {
	failure = c.do(ctx, call, func(s *session, adapter shared.Adapter, req shared.Request) (err error) {
		result, err = adapter.Execute(ctx, req, sink)
		wasEvicted := result.ErrorMessage == evictedMessage
		switch {
		case wasEvicted && ctx.Err() == nil:
			cause := cmp.Or(s.dialer.Explain(ctx), "the adapter's process there was told to end")
			result.ErrorCode = shared.CodeTargetLost
			result.ErrorMessage = fmt.Sprintf("The run on the target %s was stopped, because %s.", call.Target.Name, cause)
		case wasEvicted:
			result.ErrorMessage = fault.Cancelled(ctx, "Cancelled").Message
		case result.ErrorCode == shared.CodeCancelled && ctx.Err() != nil:
			result.ErrorMessage = fault.Cancelled(ctx, strings.TrimSuffix(result.ErrorMessage, ".")).Message
		}
		return err
	})
	return result, failure
}

// Test has the target test the call's environment.
func (c *Client) Test(ctx context.Context, call Call) (report shared.Report, failure *Failure) {
	call.Header.IgnoresCwd = len(call.Files.own) > 0
	failure = c.do(ctx, call, func(_ *session, adapter shared.Adapter, req shared.Request) (err error) {
		report, err = adapter.TestEnvironment(ctx, req)
		if isClosed(ctx.Done()) {
			return nil // No command can be running.
		}
		return err
	})
	if failure == nil && ctx.Err() != nil {
		failure = notStarted(ctx, call.Target.Name, ctx.Err())
	}
	return report, failure
}

// do uploads what the call needs, and then lets use call the target's adapter.
func (c *Client) do(ctx context.Context, call Call, use func(*session, shared.Adapter, shared.Request) error) *Failure {
	var inputs []string
	for _, input := range inputsOf(&call.Request) {
		inputs, input.Path = append(inputs, input.Path), ""
	}
	var s *session
	var conn callConn
	// A daemon that has been idle may have gone unnoticed.
	isStale := func(err error) bool { return call.Target.IsSSH() && errors.Is(err, errStale) }
	err := fault.Retry{Attempts: 2, While: isStale}.Do(ctx, func(int) (err error) {
		s = c.join(call.Destination)
		if conn, err = c.upload(ctx, s, call, inputs); err != nil {
			c.leave(s)
		}
		return err
	})
	if err != nil {
		return notStarted(ctx, call.Target.Name, err)
	}
	defer c.leave(s)
	defer conn.Close()

	ended := make(chan struct{})
	defer close(ended)
	go giveUpOnKill(conn, s.link, call.Request.Kill, ended)
	adapter, closer, err := transport.DialConn(conn)
	if err == nil {
		defer func() { go closer.Close() }() // That too can wait for a link that is down.
		err = use(s, adapter, call.Request)
	}
	if err != nil {
		return c.lose(s, call)
	}
	return nil
}

func notStarted(ctx context.Context, target string, err error) *Failure {
	if problem, isRefusal := errors.AsType[refusal](err); isRefusal {
		return &Failure{Fault: problem.Fault, IsUnstarted: true}
	}
	if ctx.Err() != nil {
		return &Failure{Fault: fault.Cancelled(ctx, "Cancelled before the command started"), IsUnstarted: true}
	}
	problem := fault.New(shared.CodeTargetUnavailable, "The command was not started on the target %s: %v.", target, err)
	return &Failure{Fault: problem, IsUnstarted: true, IsTransient: isTransient(err)}
}

// upload does all that can be taken back.
func (c *Client) upload(ctx context.Context, s *session, call Call, inputs []string) (conn callConn, err error) {
	select {
	case <-s.opened:
	case <-ctx.Done():
		return conn, ctx.Err()
	}
	if s.err != nil {
		return conn, s.err
	}
	stream, err := s.streams.OpenStream()
	if err != nil {
		c.retire(s)
		return conn, errStale
	}
	conn = newCallConn(stream)
	sent := make(chan error, 1)
	go func() { sent <- call.send(conn, inputs) }()
	if err = c.awaitUpload(ctx, s, sent); err != nil {
		_ = conn.Close()
	}
	return conn, err
}

func (call Call) send(conn callConn, inputs []string) error {
	to := gob.NewEncoder(conn)
	if err := to.Encode(call.Header); err != nil {
		return err
	}
	if err := call.Files.send(inputs, to.Encode); err != nil {
		return err
	}
	if err := to.Encode(uploadPart{IsEnd: true}); err != nil {
		return err
	}
	var answer uploadAnswer
	if err := gob.NewDecoder(conn.reader).Decode(&answer); err != nil || answer.Fault == nil {
		return err
	}
	return refusal{answer.Fault}
}

func (c *Client) awaitUpload(ctx context.Context, s *session, sent <-chan error) error {
	lastUp := time.Now()
	for {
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
		} else if time.Since(lastUp) > uploadOutageTimeout {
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

// giveUpOnKill ends a call that is to be killed while its link is down.
func giveUpOnKill(conn callConn, l *link, kill, ended <-chan struct{}) {
	select {
	case <-kill:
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
	_ = conn.SetReadDeadline(time.Now())
}

// lose waits until the daemon must have stopped the run by itself, so that no second attempt can overlap it.
func (c *Client) lose(s *session, call Call) *Failure {
	const margin = 2 * time.Second
	code, wait := shared.CodeTargetLost, call.Grace+margin
	cause := fmt.Sprintf("it has not answered for %v (disconnectSec)%s", call.Target.Disconnect, c.lastFailure(s))
	if ended, hasEnded := errors.AsType[*daemonGone](s.link.Err()); hasEnded {
		code, cause = ended.Code, ended.Cause
		if ended.IsStopped {
			wait = 0
		}
	} else if errors.Is(s.link.Err(), errLost) {
		wait += timingFor(call.Target.Disconnect).Silence // It may have heard this side for that much longer.
	} else {
		cause = "its link is down, or has ended"
	}
	state := "Its command has been stopped."
	select {
	case <-time.After(wait):
	case <-call.Request.Kill:
		state = "Its command may still be stopping."
	}
	return &Failure{
		Fault: fault.New(code, "The run on the target %s is lost, because %s. %s", call.Target.Name, cause, state).
			Remedy("Check what it had done before you run it again."),
	}
}
