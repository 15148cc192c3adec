//go:build unix

package supervisor

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
)

// run does one job, up to the end of its last process. It holds the policy slot for exactly that long.
func (s *supervisor) run(a assignment) job.Outcome {
	j, fds := a.Job, a.descriptors
	if len(fds) != a.Descriptors() {
		closeAll(fds)
		return job.Outcome{Failure: job.FailedAt(job.StageSetup, syscall.EMFILE)}
	}
	readEnds, writeEnds, others := fds[:2], fds[2:4], fds[4:]
	var input []int
	if a.HasInput {
		others, input = others[:len(others)-1], others[len(others)-1:]
	}
	defer closeAll(others)
	// In place of a dead plugin, so that a command that logs while it cleans up is not blocked.
	keepOutput := context.AfterFunc(s.pluginAlive, func() { discard(readEnds) })
	defer func() {
		if keepOutput() {
			closeAll(readEnds)
		}
	}()

	var stdin unix.Stat_t
	if a.HasInput {
		_ = unix.Fstat(input[0], &stdin)
	}
	command, failure := s.launch(j, input, writeEnds)
	closeAll(input)
	closeAll(writeEnds)
	if failure != nil {
		return job.Outcome{Failure: failure}
	}
	outcome := follow(s.wanted, j, command.pid, command.child, s.children.ended, Link{
		Orders:    s.stops,
		Input:     stdin.Ino,
		Notify:    func(notice job.Notice) { _ = s.plugin.Send(notice) }, // If the plugin is gone, wanted says so.
		HadOutput: func() bool { return drain(others[0]) || anyUnread(readEnds) },
	})
	if command.finish != nil {
		command.finish(&outcome)
	}
	return outcome
}

// report sends the outcome with the result file, and returns whether this was the supervisor's last job. It removes the
// directory only if that is quick and loses no file to attach.
func (s *supervisor) report(j *job.Job, outcome job.Outcome) (last bool) {
	defer j.Dir.Pin()()
	outcome.Result, outcome.State = j.Dir.ReadResult(), j.Dir.ReadState()
	s.dirLeft = nil
	if !j.Dir.RemoveIfUnused() {
		s.dirLeft, outcome.DirLeft = &rundir.Dir{Path: j.Dir.Path, Owner: j.Dir.Owner}, true
	}
	last = outcome.Survivors || s.wanted.Err() != nil || j.Command.Terminal // That has left this process deaf to SIGHUP.
	if s.plugin.Send(job.Notice{Outcome: &outcome, Last: last}) != nil {
		s.losePlugin()
	}
	return last
}

// finishForPlugin removes a directory that was left to a plugin which has died since.
func (s *supervisor) finishForPlugin() {
	if s.dirLeft != nil && s.pluginAlive.Err() != nil {
		_ = s.dirLeft.Remove() // The log has gone with the plugin.
	}
}

// launched is a started command.
type launched struct {
	pid   int
	child child
	// finish, if not nil, is called when the run's processes are gone.
	finish func(*job.Outcome)
}

// launch creates the job's directory and starts its command in a new session.
func (s *supervisor) launch(j *job.Job, input, output []int) (launched, *job.StartFailure) {
	stdin, err := j.Dir.Create(s.whileCopying())
	if errors.Is(err, context.Canceled) {
		return launched{}, &job.StartFailure{Stage: job.StageCancelled}
	} else if err != nil {
		return launched{}, job.FailedAt(job.StageSetup, err)
	}
	defer stdin.Close()
	command := j.Command
	stdio := []int{int(stdin.Fd()), output[0], output[1]}
	if input != nil {
		stdio[0] = input[0]
	} else if command.Terminal && !j.Dir.HasStdin() {
		stdio[0] = output[0]
	}
	if command.IsConfined() {
		return s.spares.launch(j, stdio)
	}
	pid, failure := command.Spawn(stdio[0], stdio[1], stdio[2])
	if failure != nil {
		return launched{}, failure
	}
	return launched{pid: pid, child: s.children.adopt(pid)}, nil
}

// whileCopying returns a function that renews the lease, and fails once the run is cancelled. So only a copy that has
// stalled counts against the time in which a command must start.
func (s *supervisor) whileCopying() func() error {
	var renewed time.Time
	return func() error {
		select {
		case <-s.stops:
			return context.Canceled
		default:
		}
		if time.Since(renewed) > time.Second {
			renewed = time.Now()
			_ = s.plugin.Send(job.Notice{Lease: job.StartTimeout}) // If the plugin is gone, wanted says so.
		}
		return s.wanted.Err()
	}
}

func closeAll(descriptors []int) {
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
}

func discard(pipes []int) {
	for _, fd := range pipes {
		go func() { _, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "output")) }()
	}
}

// drain empties a non-blocking pipe, and reports whether it held anything.
func drain(pipe int) (held bool) {
	var buffer [4096]byte
	for {
		n, _ := unix.Read(pipe, buffer[:])
		held = held || n > 0
		if n < len(buffer) {
			return held
		}
	}
}

func anyUnread(pipes []int) bool {
	watched := []unix.PollFd{{Fd: int32(pipes[0]), Events: unix.POLLIN}, {Fd: int32(pipes[1]), Events: unix.POLLIN}}
	_, _ = unix.Poll(watched, 0)
	return (watched[0].Revents|watched[1].Revents)&unix.POLLIN != 0
}
