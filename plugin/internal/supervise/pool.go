// Package supervise runs a job and leaves nothing of it behind. The plugin takes a slot and hands the job to the pool.
// A supervisor then owns the run's processes, the clocks that end them, and its private directory.
package supervise

import (
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// The pool is the plugin's side of a run. It hands the job to a supervisor, carries the output, which goes from the
// command's pipes straight to the plugin, and cleans up after a supervisor that dies.

// Request is a job that has its turn.
type Request struct {
	Job *spec.Job
	// Locks are the run's slot and turn. Its supervisor holds them too, in case the plugin dies.
	Locks []*os.File
	// Ended is called as soon as the job's processes are gone, whether or not the observer has their output.
	Ended func()
	// Kill, once closed, skips the grace period.
	Kill     <-chan struct{}
	Observer Observer
	// Input, unless nil, follows the job's own text on stdin. After InputFailed, the command never sees its end.
	Input       io.Reader
	InputFailed func(error)
	// InputFile, unless nil, is the command's stdin itself.
	InputFile *os.File
}

// Observer follows a run. Its methods may block. Spawned comes first; the others may overlap.
type Observer interface {
	Spawned(shared.Spawned)
	Stdout(data []byte)
	Stderr(data []byte)
	// Progress gets the newest line. While it blocks, older ones are dropped.
	Progress(line string)
}

// spawned describes the started command. supervisor is 0 if that is not a process.
func (r Request) spawned(pid, supervisor int) shared.Spawned {
	return shared.Spawned{
		PID:         pid,
		Group:       spec.GroupOf(pid),
		StartedAt:   time.Now().UTC(),
		Supervisor:  supervisor,
		StopTimeout: r.Job.Grace + stuckMargin,
	}
}

// Do returns when no process of the job is left and the observer has all its output. Cancelling ctx stops the job.
//
// Files that the command left in its private directory are there until cleanUp, which must be called. It waits only
// briefly, so that a large directory does not hold up the verdict.
func (p *Pool) Do(ctx context.Context, run Request) (outcome spec.Outcome, cleanUp func() error) {
	out, err := newOutput(run.Job)
	if err == nil && run.Input != nil {
		err = out.feed(io.MultiReader(run.Job.Dir.Stdin(), run.Input), run.InputFailed)
	}
	if err != nil {
		run.Ended()
		return spec.Outcome{Failure: spec.FailedAt(spec.StageSetup, err)}, func() error { return nil }
	}
	outcome, dirGone := p.supervise(ctx, run, out)
	run.Ended()
	if !outcome.DirLeft {
		dirGone()
	}
	out.finish(&outcome)
	return outcome, sync.OnceValue(func() error {
		if !outcome.DirLeft {
			return nil
		}
		return p.removeDir(run.Job.Dir, dirGone)
	})
}

func (p *Pool) removeDir(dir spec.Dir, afterwards func()) error {
	pending, err := privateDir{dir}.RemoveSoon()
	if pending == nil {
		afterwards()
		return err
	}
	p.alive.Go(func() {
		defer afterwards()
		if err := <-pending; err != nil {
			p.logger.Warn("a run's private directory could not be removed", "path", dir.Path, "error", err)
		}
	})
	return nil
}
