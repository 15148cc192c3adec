package remote

import (
	"bufio"
	"io"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// The arguments that start this binary on a target.
const (
	roleCheck  = "(check)"
	roleAttach = "(attach)"
	roleDaemon = "(daemon)"
)

// What roleAttach does about the daemon.
const (
	modeStart  = "start"
	modeAwait  = "await"  // Something else starts it.
	modeResume = "resume" // It must be there.
	modeStop   = "stop"
)

// socketSuffix follows a session's name in that of its daemon's socket.
const socketSuffix = ".sock"

// mark begins each line that the target prints before a link's first frame.
const mark = "@paperclip-adapter@ "

// The word after Mark.
const (
	hello     = "hello" // The system follows.
	send      = "send"
	installed = "installed"
	ready     = "ready" // The release follows.
	gone      = "gone"
	failed    = "failed" // A cause follows.
)

// multiplexing leaves all clocks to the link.
func multiplexing() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.ConnectionWriteTimeout, config.StreamOpenTimeout, config.StreamCloseTimeout = false,
		math.MaxInt64/2, 0, 0
	config.MaxStreamWindowSize, config.AcceptBacklog, config.LogOutput = 4<<20, 4096, io.Discard
	return config
}

// A call has a stream of its own. It begins with an upload, in gob: a header, the files, and the daemon's answer.
// Nothing can have started by then. The rest of the stream is one call of package transport.

// Header says what a request needs on the target besides itself.
type Header struct {
	spec.RemoteInput
	// Config says where the files go, and whose they are.
	Config []byte
	// Gateway is the origin in the request's addresses that the daemon must replace by its own, or empty.
	Gateway string
	// Deleted are files that an earlier run copied to the working directory, and that are gone here.
	Deleted []file
}

// uploadPart has one of its members. A File is followed by its Data.
type uploadPart struct {
	File  *file
	Data  []byte
	IsEnd bool
}

// uploadAnswer has no Fault if the daemon is ready for the call.
type uploadAnswer struct{ Fault *fault.Fault }

// evictedMessage is the error message of a run that the daemon stopped because it was told to end. Only the client can
// find out why.
const evictedMessage = "The adapter's process on the target was told to end."

// callConn is a call's stream, which the upload may have read ahead in.
type callConn struct {
	*yamux.Stream
	reader *bufio.Reader
}

func newCallConn(stream *yamux.Stream) callConn { return callConn{stream, bufio.NewReader(stream)} }

func (c callConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// Close ends this side's reads and writes at once. Telling the other side can wait for a link that is down.
func (c callConn) Close() error {
	go c.Stream.Close()
	return c.SetDeadline(time.Now())
}

// inputsOf returns the request's input files, and then those of its sub-tasks. That is the order of their upload.
func inputsOf(req *shared.Request) (all []*shared.Input) {
	add := func(inputs *[]shared.Input) {
		*inputs = slices.Clone(*inputs) // The caller changes them.
		for i := range *inputs {
			all = append(all, &(*inputs)[i])
		}
	}
	add(&req.Inputs)
	req.Subtasks = slices.Clone(req.Subtasks)
	for i := range req.Subtasks {
		add(&req.Subtasks[i].Inputs)
	}
	return all
}

// file is for the working directory, unless it is an input, which is known by its number. Its JSON form is stored.
type file struct {
	Name string      `json:"name"`
	Mode fs.FileMode `json:"mode"`
	Size int64       `json:"size,omitempty"`
	// Time is that of the last change, in Unix nanoseconds.
	Time int64 `json:"time"`
	// Link is where a link leads.
	Link    string `json:"link,omitempty"`
	IsInput bool   `json:"-"`
}

// splice carries a connection both ways, until both have ended or one has failed.
func splice(stream *yamux.Stream, conn interface {
	io.ReadWriteCloser
	CloseWrite() error
},
) {
	defer conn.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(stream, conn)
		_ = stream.Close() // That ends only this direction.
	}()
	if _, err := io.Copy(conn, stream); err != nil || conn.CloseWrite() != nil {
		_ = conn.Close()
		_, _ = io.Copy(io.Discard, stream)
	}
	<-sent
}
