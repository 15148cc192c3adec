//go:build unix

package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// Starting a supervisor costs more than a short run, so some stay warm for good and the rest for spareLifetime.
	warmSupervisors = 2
	spareLifetime   = 2 * time.Second
	startTimeout    = 30 * time.Second
)

// Pool runs jobs on supervisors, and reuses those that have proven childless.
type Pool struct {
	// handoff passes a freed supervisor to a waiting run; starting bounds how many start at once. Together they let a
	// burst of short runs share a few supervisors.
	handoff  chan *supervisor
	starting chan struct{}
	alive    sync.WaitGroup

	mu      sync.Mutex
	idle    []*supervisor // oldest first
	trimmer *time.Timer
	closed  bool
}

// supervisor is the plugin's handle on a supervisor process.
type supervisor struct {
	channel *channel
	// notices closes once the process is dead and reaped; readErr is then set.
	notices   chan notice
	readErr   error
	idleSince time.Time
}

// NewPool returns a pool whose first supervisor is on its way.
func NewPool() *Pool {
	p := &Pool{handoff: make(chan *supervisor), starting: make(chan struct{}, runtime.GOMAXPROCS(0))}
	p.alive.Go(func() {
		if s, _ := p.acquire(context.Background(), nil); s != nil {
			p.release(s)
		}
	})
	return p
}

// Close ends the supervisors, and waits for those that have a run.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.dismiss(len(p.idle))
	p.mu.Unlock()
	p.alive.Wait()
}

func (p *Pool) acquire(ctx context.Context, kill <-chan struct{}) (*supervisor, *StartFailure) {
	if s := p.takeIdle(); s != nil {
		return s, nil
	}
	select {
	case s := <-p.handoff:
		return s, nil
	case p.starting <- struct{}{}:
		defer func() { <-p.starting }()
	case <-ctx.Done():
		return nil, &StartFailure{Stage: StageCancelled}
	case <-kill:
		return nil, &StartFailure{Stage: StageCancelled}
	}
	if s := p.takeIdle(); s != nil {
		return s, nil
	}
	s, err := p.start()
	if errors.Is(err, errDiedStarting) {
		s, err = p.start() // It may have been killed by chance, and it ran nothing.
	}
	if err != nil {
		return nil, failAt(StageSetup, fmt.Errorf("starting a supervisor: %w", err))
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
		p.dismiss(len(p.idle))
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
	p.dismiss(min(expired, max(0, len(p.idle)-warmSupervisors)))
	if quiet {
		p.trimmer = nil
	} else {
		p.trimmer.Reset(spareLifetime)
	}
	p.mu.Unlock()
	if quiet {
		debug.FreeOSMemory()
	}
}

// dismiss ends the n oldest idle supervisors.
func (p *Pool) dismiss(n int) {
	for _, s := range p.idle[:n] {
		s.channel.close()
	}
	p.idle = slices.Delete(p.idle, 0, n)
}

func (p *Pool) start() (*supervisor, error) {
	own, theirs, err := newChannel()
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{
		Path: selfPath, Args: []string{os.Args[0], roleSupervise}, Env: helperEnv(), Dir: "/", ExtraFiles: []*os.File{theirs},
		// In its own session, it is not hit by a signal to the plugin's group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	forget, err := startSupervisor(cmd)
	_ = theirs.Close()
	if err != nil {
		own.close()
		return nil, err
	}
	s := &supervisor{channel: own, notices: make(chan notice, 2)}
	p.alive.Go(func() {
		for s.readErr == nil {
			var n notice
			if s.readErr = own.receive(&n); s.readErr == nil {
				s.notices <- n
			}
		}
		own.close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		forget()
		close(s.notices)
	})
	hung := time.AfterFunc(startTimeout, own.close)
	defer hung.Stop()
	if _, up := <-s.notices; !up {
		return nil, fmt.Errorf("%w (%v)", errDiedStarting, cmd.ProcessState)
	}
	return s, nil
}

var errDiedStarting = errors.New("it ended before it was ready")

// helperEnv keeps a helper small, and free of the host's variables.
func helperEnv() []string {
	return []string{"GOMAXPROCS=1", "GOGC=50", "GORACE=" + os.Getenv("GORACE")}
}
