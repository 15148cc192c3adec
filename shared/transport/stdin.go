package transport

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

const inputBytes = 128 << 10

// sendInput is the host's side: it reads once for each value of wanted, until the input or the run ends.
func sendInput(input io.Reader, wanted, ended <-chan struct{}, send func(*pb.ExecuteRequest)) {
	for buffer, end := make([]byte, inputBytes), false; !end; {
		select {
		case <-wanted:
		case <-ended:
			return
		}
		n, err := input.Read(buffer)
		part := &pb.Input{Data: buffer[:n], End: err != nil}
		end = part.End
		if end && !errors.Is(err, io.EOF) {
			part.Error = text(err.Error())
		}
		send(&pb.ExecuteRequest{Kind: &pb.ExecuteRequest_Stdin{Stdin: part}})
	}
}

// remoteInput is the plugin's side.
type remoteInput struct {
	out   *outbox
	parts chan *pb.Input
	ended <-chan struct{}

	// asked counts the parts that are on their way.
	asked  int
	unread []byte
	err    error
}

// offer drops a part that nobody asked for.
func (in *remoteInput) offer(part *pb.Input) {
	select {
	case in.parts <- part:
	default:
	}
}

func (in *remoteInput) Read(p []byte) (int, error) {
	for len(in.unread) == 0 && in.err == nil {
		for ; in.asked < cap(in.parts); in.asked++ {
			in.out.send(&pb.ExecuteResponse{Kind: &pb.ExecuteResponse_StdinWanted{StdinWanted: &pb.InputWanted{}}})
		}
		select {
		case part := <-in.parts:
			in.asked--
			in.unread = part.GetData()
			if part.GetError() != "" {
				in.err = errors.New(part.GetError())
			} else if part.GetEnd() {
				in.err = io.EOF
			}
		case <-in.ended:
			in.err = context.Canceled
		}
	}
	if len(in.unread) == 0 {
		return 0, in.err
	}
	n := copy(p, in.unread)
	in.unread = in.unread[n:]
	return n, nil
}

func noInput(err error) shared.Result {
	return shared.Refusal(shared.CodeSpawnFailed, fmt.Sprintf("The input could not be passed to the plugin: %v.", err))
}
