package paperclip

import (
	"math"
	"sync"
)

// windowBytes is how much of one run's output the bridge may hold before Paperclip has taken it.
const windowBytes = 512 << 10

// window is the flow control of one run.
type window struct {
	changed *sync.Cond
	free    int64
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

func (w *window) grant(n int) { w.add(int64(n)) }

// open ends flow control, for when no more acknowledgements will come.
func (w *window) open() { w.add(math.MaxInt64 / 2) }

func (w *window) add(n int64) {
	w.changed.L.Lock()
	defer w.changed.L.Unlock()
	w.free += n
	w.changed.Signal()
}
