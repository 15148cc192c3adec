package near

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote/link"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote/reach"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote/wire"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// follow starts the command, and passes on what it does.
func (c *Client) follow(ctx context.Context, s *session, call *call) (end wire.End, failure *Failure) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ended, credits := make(chan struct{}), make(chan struct{}, wire.InputCredit)
	defer close(ended)
	defer func() { go call.stream.Close() }()
	notice := call.first
	if notice.IsReady {
		_ = call.send(wire.Order{Go: true}) // Receiving reports a link that has ended.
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
		notice = wire.Notice{}
		if call.from.Decode(&notice) != nil {
			return end, c.lose(s, call.Run)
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
func (c *call) passCancels(ctx context.Context, l *link.Link, ended <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-ended:
		return
	}
	go func() { _ = c.send(wire.Order{Cancel: true, Kill: isClosed(c.Kill)}) }()
	select {
	case <-c.Kill:
		go func() { _ = c.send(wire.Order{Cancel: true, Kill: true}) }()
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
		if sent >= wire.InputCredit {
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
		if c.send(wire.Order{Data: buffer[:n]}) != nil || err != nil {
			return
		}
	}
}

// lose waits until the far side must have stopped the run by itself, so that no second attempt can overlap it.
func (c *Client) lose(s *session, run Run) *Failure {
	const margin = 2 * time.Second
	code, wait := shared.CodeTargetLost, run.Grace+margin
	cause := fmt.Sprintf("it has not answered for %v (disconnectSec)%s", run.Target.Disconnect, c.lastFailure(s))
	if ended, hasEnded := errors.AsType[*reach.Ended](s.link.Err()); hasEnded {
		code, cause = ended.Code, ended.Cause
		if ended.IsStopped {
			wait = 0
		}
	} else if errors.Is(s.link.Err(), link.ErrLost) {
		wait += link.For(run.Target.Disconnect).Silence // It may have heard this side for that much longer.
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
