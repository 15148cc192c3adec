package remote

import (
	"bytes"
	"encoding/json"
	"io"
	"io/fs"
	"math"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// OLDPackage wire is what the plugin and its copy on a target say to each other. Both are of one release. Over their link,
// the plugin opens a stream for each call, and the copy one for each connection to Paperclip.

// The arguments that make this binary the far side.
const (
	RoleCheck  = "(check)"
	RoleAttach = "(attach)"
	RoleDaemon = "(far side)"
)

// What RoleAttach does about the daemon.
const (
	ModeStart  = "start"
	ModeAwait  = "await"  // Something else starts it.
	ModeResume = "resume" // It must be there.
	ModeStop   = "stop"
)

// Mark begins each line that the far side prints before a link's first frame.
const Mark = "@paperclip-adapter@ "

// The word after Mark.
const (
	Hello     = "hello" // The system follows.
	Send      = "send"
	Installed = "installed"
	Ready     = "ready" // The release follows.
	Gone      = "gone"
	Failed    = "failed" // A cause follows.
)

// InputCredit is how many pieces of input may be on their way, so that none stands before a cancel.
const InputCredit = 16

// Multiplexing leaves all clocks to the link.
func Multiplexing() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.ConnectionWriteTimeout, config.StreamOpenTimeout, config.StreamCloseTimeout = false, math.MaxInt64/2, 0, 0
	config.MaxStreamWindowSize, config.AcceptBacklog, config.LogOutput = 4<<20, 4096, io.Discard
	return config
}

// Order goes to the far side: a call, its files, Go, and then input and cancels.
type Order struct {
	// Call is JSON, because gob takes an empty value for none.
	Call []byte
	// File is followed by its Data.
	File *File
	Data []byte
	// Sent ends the files. Only Go starts the command, so that it is certain whether it can have started.
	Sent, Go bool

	// After Go, an order that is neither is a piece of input, or its end if it has no Data.
	Cancel, Kill bool
}

// File is for the working directory, unless it is an input, which is known by its number.
type File struct {
	Name    string
	Mode    fs.FileMode
	IsInput bool
}

// Notice comes back.
type Notice struct {
	IsReady, WantsInput bool
	Event               *shared.Event
	// End is JSON, and last.
	End []byte
}

// Call is a run, or the environment test of one.
type Call struct {
	Request  JSONRequest
	IsTest   bool
	HasStdin bool
	HasFiles bool
	// Gateway is the origin in the request's addresses that the far side must replace by its own, or empty.
	Gateway    string
	Policy     []byte
	PolicyAt   string
	AgentFiles *resolve.AgentFiles
	// SubtaskInputs are those of each of the request's sub-tasks, whose JSON leaves them out.
	SubtaskInputs [][]shared.Input
}

// JSONRequest hides what JSON cannot carry.
type JSONRequest struct {
	shared.Request
	Kill, Stdin, StdinFile *struct{} `json:",omitempty"`
}

// End is a call's answer.
type End struct {
	Result          shared.Result
	State           []byte
	Duration, CPU   time.Duration
	PeakMemoryBytes int64
	Report          shared.Report
	// WasEvicted is true when the far side was told to end, and has stopped the run for that.
	WasEvicted bool
}

// Encode leaves raw JSON as it is, but for its spaces.
func Encode(value any) ([]byte, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return encoded.Bytes(), err
}

// Splice carries a connection both ways, until both have ended or one has failed.
func Splice(stream *yamux.Stream, conn interface {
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
