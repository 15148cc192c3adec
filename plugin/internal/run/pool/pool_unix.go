//go:build unix

package pool

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
)

const (
	// Starting a supervisor costs more than a short run, so some stay warm for good and the rest for spareLifetime.
	warmSupervisors = 2
	spareLifetime   = 2 * time.Second
)

// Pool runs jobs on supervisors, and reuses those that have proven childless.
type Pool struct {
	logger hclog.Logger
	stderr stderrRelay
	pipes  sparePipes
	// handoff passes a freed supervisor to a waiting run; starting bounds how many start at once. Together they let a
	// burst of short runs share a few supervisors.
	handoff  chan *supervisor
	starting chan struct{}
	// warming closes once the first supervisor is up. It is sooner than any that a run could start.
	warming chan struct{}
	alive   sync.WaitGroup

	mu      sync.Mutex
	idle    []*supervisor // oldest first
	trimmer *time.Timer
	closed  bool
}

// New returns a pool whose first supervisor is on its way.
func New(logger hclog.Logger) *Pool {
	p := &Pool{logger: logger, pipes: make(sparePipes, 1), handoff: make(chan *supervisor), starting: make(chan struct{}, runtime.GOMAXPROCS(0))}
	p.warming = make(chan struct{})
	p.alive.Go(func() {
		defer close(p.warming)
		if s, err := p.start(); err == nil { // Otherwise the first run says why not.
			p.release(s)
		}
	})
	return p
}

// Close ends the supervisors, and waits for those that have a run or a directory to remove.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.retire(len(p.idle))
	p.mu.Unlock()
	p.alive.Wait()
	p.stderr.close()
	p.pipes.close()
}

func (p *Pool) acquire(ctx context.Context) (*supervisor, *job.StartFailure) {
	select {
	case <-p.warming:
	case <-ctx.Done():
		return nil, &job.StartFailure{Stage: job.StageCancelled}
	}
	if s := p.takeIdle(); s != nil {
		return s, nil
	}
	select {
	case s := <-p.handoff:
		return s, nil
	case p.starting <- struct{}{}:
		defer func() { <-p.starting }()
	case <-ctx.Done():
		return nil, &job.StartFailure{Stage: job.StageCancelled}
	}
	if s := p.takeIdle(); s != nil {
		return s, nil
	}
	s, err := p.start()
	if errors.Is(err, errDiedStarting) {
		s, err = p.start() // It may have been killed by chance, and it ran nothing.
	}
	if err != nil {
		return nil, job.FailedAt(job.StageSetup, fmt.Errorf("starting a supervisor: %w", err))
	}
	return s, nil
}

func (p *Pool) takeIdle() *supervisor {
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.idle) - 1
	if last < 0 {
		return nil
	}
	s := p.idle[last]
	p.idle = slices.Delete(p.idle, last, last+1)
	return s
}

func (p *Pool) release(s *supervisor) {
	select {
	case p.handoff <- s:
		return
	default:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.idleSince = time.Now()
	p.idle = append(p.idle, s)
	switch {
	case p.closed:
		p.retire(len(p.idle))
	case p.trimmer == nil:
		p.trimmer = time.AfterFunc(spareLifetime, p.trim)
	}
}

// trim ends the spare supervisors, and gives memory back once the pool has gone quiet.
func (p *Pool) trim() {
	p.mu.Lock()
	expired := 0
	for expired < len(p.idle) && time.Since(p.idle[expired].idleSince) >= spareLifetime {
		expired++
	}
	quiet := expired == len(p.idle)
	p.retire(min(expired, max(0, len(p.idle)-warmSupervisors)))
	if quiet {
		p.trimmer = nil
	} else {
		p.trimmer.Reset(spareLifetime)
	}
	p.mu.Unlock()
	if quiet {
		runtime.GC() // Pooled buffers outlast one collection.
		debug.FreeOSMemory()
	}
}

// retire ends the n oldest idle supervisors.
func (p *Pool) retire(n int) {
	for _, s := range p.idle[:n] {
		s.channel.Close()
	}
	p.idle = slices.Delete(p.idle, 0, n)
}
