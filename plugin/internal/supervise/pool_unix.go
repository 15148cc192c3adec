//go:build unix

package supervise

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const (
	// Starting a supervisor costs more than a short run, so some stay warm for good and the rest for idleLifetime.
	warmSupervisors = 2
	idleLifetime    = 2 * time.Second
)

// Pool runs jobs on supervisors, and reuses those that have proven childless.
type Pool struct {
	logger hclog.Logger
	stderr stderrRelay

	// handoff passes a freed supervisor to a waiting run; starting bounds how many start at once. Together they let a
	// burst of short runs share a few supervisors.
	handoff  chan *supervisorProcess
	starting chan struct{}
	// warming closes once the first supervisor is up. It is sooner than any that a run could start.
	warming chan struct{}
	alive   sync.WaitGroup

	mu      sync.Mutex
	idle    []*supervisorProcess // oldest first
	trimmer *time.Timer
	closed  bool
}

// NewPool returns a pool whose first supervisor is on its way.
func NewPool(logger hclog.Logger) *Pool {
	p := &Pool{
		logger: logger,

		handoff:  make(chan *supervisorProcess),
		starting: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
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

}

func (p *Pool) acquire(ctx context.Context) (*supervisorProcess, *spec.StartFailure) {
	select {
	case <-p.warming:
	case <-ctx.Done():
		return nil, &spec.StartFailure{Stage: spec.StageCancelled}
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
		return nil, &spec.StartFailure{Stage: spec.StageCancelled}
	}
	if s := p.takeIdle(); s != nil {
		return s, nil
	}
	s, err := p.start()
	if errors.Is(err, errDiedStarting) {
		s, err = p.start() // It may have been killed by chance, and it ran nothing.
	}
	if err != nil {
		return nil, spec.FailedAt(spec.StageSetup, fmt.Errorf("starting a supervisor: %w", err))
	}
	return s, nil
}

func (p *Pool) takeIdle() *supervisorProcess {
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

func (p *Pool) release(s *supervisorProcess) {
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
		p.trimmer = time.AfterFunc(idleLifetime, p.trim)
	}
}

// trim ends the spare supervisors, and gives memory back once the pool has gone quiet.
func (p *Pool) trim() {
	p.mu.Lock()
	expired := 0
	for expired < len(p.idle) && time.Since(p.idle[expired].idleSince) >= idleLifetime {
		expired++
	}
	quiet := expired == len(p.idle)
	p.retire(min(expired, max(0, len(p.idle)-warmSupervisors)))
	if quiet {
		p.trimmer = nil
	} else {
		p.trimmer.Reset(idleLifetime)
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

var errDiedStarting = errors.New("it ended before it was ready")

// supervisorProcess is the plugin's handle on a supervisor process.
type supervisorProcess struct {
	cmd     *exec.Cmd
	channel *process.Channel
	// notices closes once the process is dead and reaped; readErr is then set.
	notices    chan notice
	readErr    error
	idleSince  time.Time
	hasHelpers atomic.Bool
}

func (p *Pool) start() (*supervisorProcess, error) {
	stderr, err := p.stderr.open(p.logger)
	if err != nil {
		return nil, err
	}
	own, theirs, err := process.NewChannel()
	if err != nil {
		return nil, err
	}
	s := &supervisorProcess{channel: own, notices: make(chan notice, 2), cmd: &exec.Cmd{
		Path:       process.SelfPath,
		Args:       process.Supervisor.Args(),
		Env:        process.HelperEnv(),
		Dir:        "/",
		Stderr:     stderr,
		ExtraFiles: []*os.File{theirs},
		// In its own session, it is not hit by a signal to the plugin's group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}}
	forget, err := startSupervisor(s.cmd)
	_ = theirs.Close()
	if err != nil {
		own.Close()
		return nil, err
	}
	p.alive.Go(func() {
		s.receiveUntilDead()
		forget()
		close(s.notices)
		if s.hasHelpers.Load() {
			reapHelpers(s.cmd.Process.Pid)
		}
	})
	var watchdog process.Watchdog
	watchdog.Set(startTimeout)
	defer watchdog.Clear()
	for {
		select {
		case _, ready := <-s.notices:
			if !ready {
				return nil, fmt.Errorf("%w (%v)", errDiedStarting, s.cmd.ProcessState)
			}
			return s, nil
		case <-watchdog.Tick():
			if watchdog.Expired() {
				own.Close()
			}
		}
	}
}

// receiveUntilDead kills the process once either side has closed the channel.
func (s *supervisorProcess) receiveUntilDead() {
	for s.readErr == nil {
		var notice notice
		if s.readErr = s.channel.Receive(&notice); s.readErr == nil {
			s.notices <- notice
		}
	}
	s.channel.Close()
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

// stderrRelay passes the supervisors' stderr to the plugin's log. They do not get the plugin's own: a host would take a
// supervisor's panic for the plugin's, and would wait for the pipe to close while they outlive a dead plugin.
type stderrRelay struct {
	mu       sync.Mutex
	writeEnd *os.File
	relaying sync.WaitGroup
}

// open returns the pipe that all supervisors share.
func (r *stderrRelay) open(logger hclog.Logger) (*os.File, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writeEnd == nil {
		readEnd, writeEnd, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		r.writeEnd = writeEnd
		r.relaying.Go(func() { relay(readEnd, logger) })
	}
	return r.writeEnd, nil
}

// close is for when every supervisor has ended.
func (r *stderrRelay) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	_ = r.writeEnd.Close()
	r.writeEnd = nil
	r.relaying.Wait()
}

func relay(pipe *os.File, logger hclog.Logger) {
	defer pipe.Close()
	reader := bufio.NewReader(pipe)
	for {
		line, err := reader.ReadSlice('\n')
		if bytes.HasPrefix(line, []byte(`{"@`)) {
			_, _ = process.Stderr.Write(line)
		} else if text := bytes.TrimSpace(line); len(text) > 0 {
			logger.Error("supervisor: " + string(text))
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return
		}
	}
}
