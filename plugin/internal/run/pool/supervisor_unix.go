//go:build unix

package pool

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/clock"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/tree"
)

var errDiedStarting = errors.New("it ended before it was ready")

// supervisor is the plugin's handle on a supervisor process.
type supervisor struct {
	cmd     *exec.Cmd
	channel *ipc.Channel
	// notices closes once the process is dead and reaped; readErr is then set.
	notices    chan job.Notice
	readErr    error
	idleSince  time.Time
	hasHelpers atomic.Bool
}

func (p *Pool) start() (*supervisor, error) {
	stderr, err := p.stderr.open(p.logger)
	if err != nil {
		return nil, err
	}
	own, theirs, err := ipc.NewChannel()
	if err != nil {
		return nil, err
	}
	s := &supervisor{channel: own, notices: make(chan job.Notice, 2), cmd: &exec.Cmd{
		Path: ipc.SelfPath, Args: ipc.Supervisor.Args(), Env: ipc.HelperEnv(), Dir: "/", Stderr: stderr, ExtraFiles: []*os.File{theirs},
		// In its own session, it is not hit by a signal to the plugin's group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}}
	forget, err := tree.StartSupervisor(s.cmd)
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
			tree.ReapHelpers(s.cmd.Process.Pid)
		}
	})
	var watchdog clock.Watchdog
	watchdog.Set(job.StartTimeout)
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
func (s *supervisor) receiveUntilDead() {
	for s.readErr == nil {
		var notice job.Notice
		if s.readErr = s.channel.Receive(&notice); s.readErr == nil {
			s.notices <- notice
		}
	}
	s.channel.Close()
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}
