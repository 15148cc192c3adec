package serve

import (
	"math"
	"sync"
)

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
