//go:build linux

package tune

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// waiting is an adapter whose runs last until they are cancelled.
type waiting struct{ shared.Adapter }

func (waiting) Execute(ctx context.Context, _ shared.Request, _ shared.Sink) (shared.Result, error) {
	<-ctx.Done()
	return shared.Result{}, nil
}

func TestOverlappingRunsGetAllProcessors(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	synctest.Test(t, func(t *testing.T) {
		adapter := WidenOnOverlap(waiting{})
		start := func() (end func()) {
			ctx, end := context.WithCancel(t.Context())
			go func() { _, _ = adapter.Execute(ctx, shared.Request{}, nil) }()
			return end
		}
		want := func(when string, after time.Duration, processors int) {
			<-time.After(after) // The clock is synctest's.
			synctest.Wait()
			if got := runtime.GOMAXPROCS(0); got != processors {
				t.Errorf("%s there are %d processors, want %d", when, got, processors)
			}
		}
		start()
		want("with one run", 0, 1)
		end := start()
		want("with two", time.Hour, 3)
		end()
		want("just after an overlap", wideTime/2, 3)
		end = start()
		want("in the next overlap", time.Hour, 3)
		end()
		want("with one run again", 2*wideTime, 1)
	})
}
