package supervise

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// stuckMargin is how long past its grace period a run may take to stop.
const stuckMargin = killWait

// Pool runs jobs. Windows needs no supervisor processes: the system kills a Job object's processes when the plugin
// dies.
type Pool struct {
	logger hclog.Logger
	alive  sync.WaitGroup
	// pipes has no room here.
}

// NewPool returns a pool.
func NewPool(logger hclog.Logger) *Pool { return &Pool{logger: logger} }

// Close waits for the directories that are being removed.
func (p *Pool) Close() { p.alive.Wait() }

func (p *Pool) supervise(ctx context.Context, run Request, out *output) (_ spec.Outcome, dirGone func()) {
	orders, ended := make(chan Order, 3), make(chan struct{})
	defer close(ended)
	orderOn := func(event <-chan struct{}, order Order) {
		select {
		case <-event:
			orders <- order
		case <-ended:
		}
	}
	go orderOn(ctx.Done(), Order{Stop: spec.Cancelled})
	go orderOn(run.Kill, Order{Stop: spec.Cancelled, Kill: true})
	go orderOn(out.overLimit, Order{Stop: spec.OverOutput, Kill: true})

	var active atomic.Bool
	out.onOutput = func() { active.Store(true) }
	input := run.InputFile
	if out.input != nil {
		input = out.input[0]
	}
	outcome := runJob(run.Job, input, out.writeEnds[0], out.writeEnds[1], pluginLink{
		Orders:    orders,
		HadOutput: func() bool { return active.Swap(false) || out.delivering.Load() > 0 },
		Notify: func(notice notice) {
			if notice.Progress != "" {
				out.offerProgress(notice.Progress)
			} else if notice.PID != 0 {
				out.start(run.spawned(notice.PID, 0), run.Observer)
			}
		},
	})
	outcome.DirLeft = true
	return outcome, func() {}
}
