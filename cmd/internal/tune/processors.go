package tune

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// wideTime is how long the processors outlast an overlap. Changing their number stops the whole program for a moment.
const wideTime = time.Second

// Narrow gives this process one processor, and returns how many it had.
func Narrow() (processors int) {
	if runtime.GOOS != "linux" {
		return runtime.GOMAXPROCS(0)
	}
	return runtime.GOMAXPROCS(1)
}

// WidenOnOverlap narrows this process, and gives it all its processors back while runs of inner overlap.
func WidenOnOverlap(inner shared.Adapter) shared.Adapter {
	w := &widening{Adapter: inner, processors: Narrow()}
	w.narrowing = time.AfterFunc(wideTime, w.narrow)
	return w
}

type widening struct {
	shared.Adapter
	processors int

	mu        sync.Mutex
	running   int
	narrowing *time.Timer
}

func (w *widening) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	w.count(1)
	defer w.count(-1)
	return w.Adapter.Execute(ctx, req, sink)
}

func (w *widening) count(change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running += change
	switch {
	case w.running == 2 && change > 0:
		runtime.GOMAXPROCS(w.processors)
	case w.running == 1 && change < 0:
		w.narrowing.Reset(wideTime)
	}
}

func (w *widening) narrow() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running <= 1 {
		Narrow()
	}
}
