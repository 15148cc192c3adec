package pool

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/supervisor"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/tree"
)

// StuckMargin is how long past its grace period a run may take to stop.
const StuckMargin = tree.KillWait

// Pool runs jobs. Windows needs no supervisor processes: the system kills a Job object's processes when the plugin dies.
type Pool struct {
	logger hclog.Logger
	alive  sync.WaitGroup
	// pipes has no room here.
	pipes sparePipes
}

// New returns a pool.
func New(logger hclog.Logger) *Pool { return &Pool{logger: logger} }

// Close waits for the directories that are being removed.
func (p *Pool) Close() { p.alive.Wait() }

func (p *Pool) supervise(ctx context.Context, run Run, out *output) (_ job.Outcome, dirGone func()) {
	orders, ended := make(chan job.Order, 3), make(chan struct{})
	defer close(ended)
	orderOn := func(event <-chan struct{}, order job.Order) {
		select {
		case <-event:
			orders <- order
		case <-ended:
		}
	}
	go orderOn(ctx.Done(), job.Order{Stop: job.Cancelled})
	go orderOn(run.Kill, job.Order{Stop: job.Cancelled, Kill: true})
	go orderOn(out.overLimit, job.Order{Stop: job.OverOutput, Kill: true})

	var active atomic.Bool
	out.onOutput = func() { active.Store(true) }
	input := run.InputFile
	if out.input != nil {
		input = out.input[0]
	}
	outcome := supervisor.Run(run.Job, input, out.writeEnds[0], out.writeEnds[1], supervisor.Link{
		Orders:    orders,
		HadOutput: func() bool { return active.Swap(false) || out.delivering.Load() > 0 },
		Notify: func(notice job.Notice) {
			if notice.Progress != "" {
				out.offerProgress(notice.Progress)
			} else if notice.PID != 0 {
				out.start(Spawned{PID: notice.PID}, run.Observer)
			}
		},
	})
	outcome.DirLeft = true
	return outcome, func() {}
}
