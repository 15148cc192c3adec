package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

// The errors of a dispensed adapter wrap one of these when its connection is gone.
var (
	// ErrNotSent means that the plugin never got the request, so another may be asked.
	ErrNotSent = errors.New("the plugin is unreachable")
	// ErrLost means that the connection ended during the call, whose outcome is unknown.
	ErrLost = errors.New("the connection to the plugin ended")
)

// client is an Adapter in another process.
type client struct {
	rpc pb.AdapterServiceClient
}

func (c *client) Describe(ctx context.Context) (shared.Description, error) {
	response, err := c.rpc.Describe(ctx, &pb.DescribeRequest{})
	if err != nil {
		return shared.Description{}, callError(ctx, err)
	}
	return decodeDescription(response), nil
}

func (c *client) TestEnvironment(ctx context.Context, req shared.Request) (shared.Report, error) {
	if refusal, refused := req.Oversized(); refused {
		return refusal.Report(), nil
	}
	response, err := c.rpc.TestEnvironment(ctx, &pb.TestEnvironmentRequest{Request: encodeRequest(req)})
	if err != nil {
		return shared.Report{}, callError(ctx, err)
	}
	return decodeReport(response), nil
}

func (c *client) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	if refusal, refused := req.Oversized(); refused {
		return refusal, nil
	}
	if ctx.Err() != nil || isClosed(req.Kill) {
		return shared.Refusal(shared.CodeCancelled, "Cancelled before the run started."), nil
	}
	start := encodeRequest(req)
	if req.StdinFile != nil {
		socket, withdraw, err := offerFile(req.StdinFile)
		if err != nil {
			return noInput(err), nil
		}
		defer withdraw()
		start.StdinSocket = []byte(socket)
	}
	// The stream outlives ctx, so that a cancelled run's clean-up output and result arrive.
	streamCtx, closeStream := context.WithCancel(context.WithoutCancel(ctx))
	defer closeStream()
	stream, err := c.rpc.Execute(streamCtx, grpc.ForceCodecV2(codec{}))
	if err == nil {
		err = stream.Send(&pb.ExecuteRequest{Kind: &pb.ExecuteRequest_Start{Start: start}})
	}
	if err != nil {
		return shared.Result{}, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	var sending sync.Mutex
	send := func(message *pb.ExecuteRequest) {
		sending.Lock()
		defer sending.Unlock()
		_ = stream.Send(message) // Receiving reports a broken stream.
	}
	go sendCancels(send, ctx.Done(), req.Kill, streamCtx.Done())
	inputWanted := make(chan struct{}, distantInputParts)
	if req.Stdin != nil {
		go sendInput(req.Stdin, inputWanted, streamCtx.Done(), send)
	}

	var message response
	var events eventDecoder
	for {
		switch err := stream.RecvMsg(&message); {
		case errors.Is(err, io.EOF):
			return shared.Result{}, errors.New("the plugin ended the run without a result")
		case err != nil:
			return shared.Result{}, callError(streamCtx, err)
		case message.GetResult() != nil:
			// Reading the trailer that follows ends the call without a reset.
			_ = stream.RecvMsg(&response{})
			return decodeResult(message.GetResult()), nil
		case message.GetStdinWanted() != nil:
			if len(inputWanted) < cap(inputWanted) {
				inputWanted <- struct{}{}
			}
			continue
		}
		if event, complete := events.decode(message.ExecuteResponse); complete {
			sink.Send(event)
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func sendCancels(send func(*pb.ExecuteRequest), cancel, kill, ended <-chan struct{}) {
	for killed := false; !killed; {
		select {
		case <-ended:
			return
		case <-cancel:
			cancel = nil
		case <-kill:
			killed = true
		}
		send(&pb.ExecuteRequest{Kind: &pb.ExecuteRequest_Cancel{Cancel: &pb.Cancel{Kill: killed}}})
	}
}

func callError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	failure := status.Convert(err)
	if failure.Code() == codes.Unavailable || failure.Code() == codes.Canceled {
		return fmt.Errorf("%w: %s", ErrLost, failure.Message())
	}
	return errors.New(failure.Message())
}
