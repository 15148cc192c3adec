package remote

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

// linkCheckInterval is how often a call looks whether its link is up.
const linkCheckInterval = 500 * time.Millisecond

// Call is a request on its way to a target.
type Call struct {
	Destination
	Header  Header
	Files   Files
	Request shared.Request
	// OnLink is told when the link goes down, and when it is up again.
	OnLink func(shared.LinkState)
	copies *copyList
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
	call.Header.IgnoresCwd, call.Header.Deleted, call.copies = len(call.Files.own) > 0, nil, nil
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
	if err := call.copies.save(); err != nil {
		call.OnWait(
			fmt.Sprintf("The list of copied files cannot be stored, so one that is deleted here will stay there: %v.", err),
		)
	}
	defer watchLink(s.link, call.OnLink)()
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
	defer watchLink(s.link, call.OnLink)()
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
	select {
	case err := <-sent:
		if _, isRefusal := errors.AsType[refusal](err); err == nil || isRefusal {
			return err
		}
	case <-ctx.Done():
		return ctx.Err()
	}
	c.retire(s)
	if errors.Is(s.link.Err(), errLost) {
		return errors.New(c.aboutOutage(s))
	}
	return fmt.Errorf("%w (%v)", errStale, s.link.Err()) //nolint:errorlint // It is only quoted.
}

// watchLink tells of each change until stop has returned. A call that goes on has a link that is up.
func watchLink(l *link, tell func(shared.LinkState)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for wasUp := true; ctx.Err() == nil; {
			pause(ctx, linkCheckInterval)
			switch isUp := l.IsUp(); {
			case tell == nil, isUp == wasUp:
			case isUp:
				wasUp = true
				tell(shared.LinkUp)
			case l.Err() == nil:
				wasUp = false
				tell(shared.LinkDown)
			}
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}

// aboutOutage is the cause of a link that is lost.
func (c *Client) aboutOutage(s *session) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	cause := fmt.Sprintf("the link to it has made no progress for %v (disconnectSec)", s.target.Disconnect)
	if s.lastFailure != nil {
		cause += fmt.Sprintf(" (%v)", s.lastFailure)
	}
	return cause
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
		case <-time.After(linkCheckInterval):
		case <-ended:
			return
		}
	}
	_ = conn.SetReadDeadline(time.Now())
}

// lose waits for as long as the target needs to stop the run by itself, so that a second attempt does not overlap it.
// Its message says only what is known of the command.
func (c *Client) lose(s *session, call Call) *Failure {
	const margin = 2 * time.Second
	code, wait := shared.CodeTargetLost, call.Grace+margin
	cause, state := "its link is down, or has ended", "Its command may still be running."
	if ended, hasEnded := errors.AsType[*daemonGone](s.link.Err()); hasEnded {
		code, cause = ended.Code, ended.Cause
		if ended.IsStopped {
			wait, state = 0, "Its command has ended."
		}
	} else if errors.Is(s.link.Err(), errLost) {
		wait += timingFor(call.Target.Disconnect).Silence // It may have heard this side for that much longer.
		cause, state = c.aboutOutage(s), "The target stops such a run by itself, but could not confirm it."
	}
	select {
	case <-time.After(wait):
	case <-call.Request.Kill:
		if s.link.Err() == nil {
			s.owesStop.Store(true)
			state = "Its command may run until the link is back, or disconnectSec has passed."
		}
	}
	problem := fault.New(code, "The run on the target %s is lost, because %s. %s", call.Target.Name, cause, state)
	return &Failure{Fault: problem.Remedy("Check what it had done before you run it again.")}
}
