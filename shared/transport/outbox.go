package transport

import (
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport/internal/pb"
)

// holdTime is how long the invocation waits to be batched with the next message, which usually says that the command has
// started. The host then deals with both while the command runs.
const holdTime = 5 * time.Millisecond

// outbox sends one run's messages in order.
type outbox struct {
	stream pb.AdapterService_ExecuteServer

	mu     sync.Mutex
	held   []*pb.ExecuteResponse
	timer  *time.Timer
	closed bool
}

// send reports no error: it fails only once the stream has ended, and that cancels the run.
func (o *outbox) send(message *pb.ExecuteResponse) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	o.held, o.closed = append(o.held, message), message.GetResult() != nil
	if message.GetInvocation() == nil {
		o.sendHeld()
	} else if o.timer == nil {
		o.timer = time.AfterFunc(holdTime, o.flush)
	}
}

// close must be called before the stream's handler returns.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.sendHeld()
}

func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sendHeld()
}

func (o *outbox) sendHeld() {
	if o.timer != nil {
		o.timer.Stop()
		o.timer = nil
	}
	for _, message := range o.held {
		_ = o.stream.Send(message)
	}
	clear(o.held)
	o.held = o.held[:0]
}
