package serve

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// frame is one message to or from the bridge: the line "KIND ID LENGTH", then LENGTH bytes.
type frame struct {
	kind    string
	id      uint64
	payload []byte
	// oversized is the length of a payload that was skipped for being past the request limit.
	oversized int64
}

func readFrame(in *bufio.Reader) (f frame, err error) {
	line, err := in.ReadSlice('\n')
	if err != nil {
		return f, err
	}
	fields := strings.Fields(string(line))
	var length uint64
	if len(fields) == 3 {
		if f.id, err = strconv.ParseUint(fields[1], 10, 64); err == nil {
			length, err = strconv.ParseUint(fields[2], 10, 63)
		}
	}
	if len(fields) != 3 || err != nil {
		return f, errBadHeader
	}
	f.kind = fields[0]
	if length > shared.MaxRequestBytes {
		f.oversized = int64(length)
		_, err = io.CopyN(io.Discard, in, f.oversized)
		return f, err
	}
	f.payload = make([]byte, length)
	_, err = io.ReadFull(in, f.payload)
	return f, err
}

var errBadHeader = errors.New(
	`a frame must start with the line "KIND ID LENGTH"; serve is for the Paperclip bridge to call`)

// holdTime is how long a meta frame waits to be batched with the next, so that Node is woken once for both.
const holdTime = time.Millisecond

// frameWriter writes whole frames from many goroutines.
type frameWriter struct {
	out io.Writer

	mu     sync.Mutex
	buffer []byte
	timer  *time.Timer
}

func (w *frameWriter) write(kind string, id uint64, payload []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.buffer = append(fmt.Appendf(w.buffer, "%s %d %d\n", kind, id, len(payload)), payload...)
	if kind != "meta" {
		w.writeHeld()
	} else if w.timer == nil {
		w.timer = time.AfterFunc(holdTime, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.writeHeld()
		})
	}
}

// close discards later frames, so that none is cut short by the end of the process.
func (w *frameWriter) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.out = io.Discard
}

func (w *frameWriter) writeHeld() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
	// If the bridge is gone, the end of the input says so.
	_, _ = w.out.Write(w.buffer)
	w.buffer = w.buffer[:0]
	if cap(w.buffer) > 2*maxChunkBytes {
		w.buffer = nil
	}
}

const (
	// windowBytes is how much of one run's output the bridge may hold before Paperclip has taken it. It is small, so
	// that a slow log has little to catch up on when the run stops.
	windowBytes = 512 << 10
	// Once Paperclip has taken floodBytes the window is wider, so that the pipeline does not stall.
	floodBytes, wideWindowBytes = 8 << 20, 2 << 20
)

// window is the flow control of one run.
type window struct {
	changed       *sync.Cond
	free, granted int64
}

func newWindow() *window {
	return &window{changed: sync.NewCond(new(sync.Mutex)), free: windowBytes}
}

// take waits for room for n bytes.
func (w *window) take(n int) {
	w.changed.L.Lock()
	defer w.changed.L.Unlock()
	for w.free < int64(n) {
		w.changed.Wait()
	}
	w.free -= int64(n)
}

// open ends flow control, for when no more acknowledgements will come.
func (w *window) open() { w.grant(math.MaxInt64 / 2) }

func (w *window) grant(n int64) {
	w.changed.L.Lock()
	defer w.changed.L.Unlock()
	if w.granted < floodBytes && w.granted+n >= floodBytes {
		w.free += wideWindowBytes - windowBytes
	}
	w.free, w.granted = w.free+n, w.granted+n
	w.changed.Signal()
}
