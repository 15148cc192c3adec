// Package pool is the plugin's side of a run. It hands the job to a supervisor, carries the output, which goes from the
// command's pipes straight to the plugin, and cleans up after a supervisor that dies.
package pool

import (
	"context"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/slot"
)

// Run is a job that has its turn.
type Run struct {
	Job *job.Job
	// Slot is released as soon as the job's processes are gone, whether or not the observer has their output.
	Slot *slot.Slot
	// Kill, once closed, skips the grace period.
	Kill     <-chan struct{}
	Observer Observer
}

// Observer follows a run. Its functions may block. Spawned comes first; Stdout and Stderr may overlap with each other.
type Observer struct {
	Spawned        func(Spawned)
	Stdout, Stderr func(data []byte)
}

// Spawned identifies a started command, and its supervisor if that is a process.
type Spawned struct{ PID, Supervisor int }

// Do returns when no process of the job is left and the observer has all its output. Cancelling ctx stops the job.
func (p *Pool) Do(ctx context.Context, run Run) (outcome job.Outcome) {
	out, err := newOutput(run.Job.Limits.OutputBytes)
	if err != nil {
		run.Slot.Release()
		return job.Outcome{Failure: job.FailedAt(job.StageSetup, err)}
	}
	outcome = p.supervise(ctx, run, out)
	run.Slot.Release()
	out.finish(&outcome)
	return outcome
}

// removeDir removes a directory for which no supervisor is left, without holding up the run's verdict.
func (p *Pool) removeDir(dir rundir.Dir) (leftovers string) {
	pending, err := dir.RemoveSoon()
	if pending != nil {
		p.alive.Go(func() { p.logLeftovers(dir, <-pending) })
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

func (p *Pool) logLeftovers(dir rundir.Dir, err error) {
	if err != nil {
		p.logger.Warn("a run's private directory could not be removed", "path", dir.Path, "error", err)
	}
}
