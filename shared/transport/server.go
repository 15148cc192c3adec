package transport

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

const largeRequestBytes = 8 << 20

// server answers gRPC calls from an Adapter.
type server struct {
	pb.UnimplementedAdapterServiceServer
	adapter     shared.Adapter
	description shared.Description
	logger      hclog.Logger
	running     sync.RWMutex // read-locked by each run
	// inputParts is how many parts of stdin are asked for ahead, if more than one.
	inputParts int
}

func (s *server) options() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}),
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
	}
}

// drain waits for the runs in flight and lets no other start.
func (s *server) drain() {
	s.running.Lock()
}

// recoverCall keeps one call's panic from ending the other runs.
func (s *server) recoverCall(err *error) {
	if recover() != nil {
		// The panic's value may hold a secret; the stack cannot.
		s.logger.Error("the adapter panicked", "stack", string(debug.Stack()))
		*err = status.Error(codes.Internal, "the adapter panicked; the host's log has the stack")
	}
}

func (s *server) Describe(context.Context, *pb.DescribeRequest) (*pb.DescribeResponse, error) {
	return encodeDescription(s.description), nil
}

func (s *server) TestEnvironment(
	ctx context.Context, in *pb.TestEnvironmentRequest,
) (_ *pb.TestEnvironmentResponse, err error) {
	defer s.recoverCall(&err)
	req := decodeRequest(in.GetRequest())
	if refusal, refused := s.description.Refuses(req); refused {
		return encodeReport(refusal.Report()), nil
	}
	report, err := s.adapter.TestEnvironment(ctx, req)
	if err != nil {
		return nil, status.Error(codes.Unknown, text(err.Error()))
	}
	return encodeReport(report), nil
}

func (s *server) Execute(stream pb.AdapterService_ExecuteServer) (err error) {
	defer s.recoverCall(&err)
	s.running.RLock()
	defer s.running.RUnlock()

	first, err := stream.Recv()
	if err != nil {
		return err
	}
	if first.GetStart() == nil {
		return status.Error(codes.InvalidArgument, "the first message of Execute must be start")
	}
	req := decodeRequest(first.GetStart())
	if len(req.Context) > largeRequestBytes {
		runtime.GC() // Receiving made several copies, by which the collector would otherwise set its next goal.
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	out := &outbox{stream: stream}
	defer out.close()
	input := &remoteInput{out: out, ended: ctx.Done()}
	if first.GetStart().GetHasStdin() {
		req.Stdin, input.parts = input, make(chan *pb.Input, max(s.inputParts, 1))
	}
	if refusal, refused := s.description.Refuses(req); refused {
		return stream.Send(encodeResult(refusal))
	}
	if socket := first.GetStart().GetStdinSocket(); len(socket) > 0 {
		if req.StdinFile, err = takeFile(string(socket)); err != nil {
			return stream.Send(encodeResult(noInput(err)))
		}
		defer req.StdinFile.Close()
	}
	kill := make(chan struct{})
	req.Kill = kill
	go receive(stream, cancel, kill, input)

	result, err := s.adapter.Execute(ctx, req, func(event shared.Event) { sendEvent(event, out.send) })
	if err != nil {
		return status.Error(codes.Unknown, text(err.Error()))
	}
	out.send(encodeResult(result))
	return nil
}

func receive(stream pb.AdapterService_ExecuteServer, cancel func(), kill chan<- struct{}, input *remoteInput) {
	for {
		message, err := stream.Recv()
		if err != nil {
			return
		}
		if message.GetCancel().GetKill() {
			close(kill) // First, so that the adapter does not begin a grace period.
			cancel()
			return
		}
		if message.GetCancel() != nil {
			cancel()
		}
		if part := message.GetStdin(); part != nil {
			input.offer(part)
		}
	}
}

// outbox sends one run's messages in order.
type outbox struct {
	stream pb.AdapterService_ExecuteServer

	mu sync.Mutex

	closed bool
}

// send reports no error: it fails only once the stream has ended, and that cancels the run.
func (o *outbox) send(message *pb.ExecuteResponse) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		o.closed = message.GetResult() != nil
		_ = o.stream.Send(message)
	}
}

// close must be called before the stream's handler returns.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
}
