//go:build !portable

package supervise

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// spareLifetime is how long a prepared helper waits. It holds a copy of the machine's mounts, which can keep a disk
// busy.
const spareLifetime = 5 * time.Second

// helper is a process that starts one confined command.
type helper struct {
	kind    sandbox.Helper
	pid     int
	channel *process.Channel
	// A spare ends at expires, when expiry closes its channel.
	expires time.Time
	expiry  *time.Timer
}

// spares are helpers that were started ahead, because that is most of what confining a command costs.
type spares struct {
	children children
	waiting  []*helper
	// inDemand is true when the last run took a spare. One more is then kept, since one takes longer than a short run.
	inDemand bool
	// mountTable tells when the machine's mounts have changed. It is 0 until it is needed.
	mountTable int
	// allExpired fires when the last spare has ended.
	allExpired <-chan time.Time
}

// prepare starts helpers for the next runs, which are likely to be like the last.
func (s *spares) prepare(kind sandbox.Helper) {
	s.discardStale()
	missing := 1
	if s.inDemand {
		missing++
	}
	for _, h := range s.waiting {
		if h.kind == kind {
			missing--
		}
	}
	for range missing {
		if h, err := s.start(kind); err == nil { // Otherwise the next run says why not.
			h.expires, h.expiry = time.Now().Add(spareLifetime), time.AfterFunc(spareLifetime, h.channel.Close)
			s.waiting = append(s.waiting, h)
		}
	}
	s.allExpired = time.After(spareLifetime)
}

// release gives up what only confined runs need, once allExpired has fired.
func (s *spares) release() {
	s.discardStale()
	_ = unix.Close(s.mountTable)
	s.mountTable = 0
	debug.FreeOSMemory()
}

// discardStale ends the spares that are too old, or whose mounts are. A helper exits when its channel closes.
func (s *spares) discardStale() {
	if s.mountTable <= 0 {
		s.mountTable, _ = unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	changed, err := unix.Poll([]unix.PollFd{{Fd: int32(s.mountTable), Events: unix.POLLPRI}}, 0)
	s.waiting = slices.DeleteFunc(s.waiting, func(h *helper) bool {
		stale := changed != 0 || err != nil || s.mountTable < 0 || time.Now().After(h.expires)
		if stale {
			h.channel.Close()
		}
		return stale
	})
}

func (s *spares) start(kind sandbox.Helper) (*helper, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	own, theirs, err := process.NewChannel()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	h, files := &helper{kind: kind, channel: own}, []uintptr{null.Fd(), null.Fd(), uintptr(unix.Stderr), theirs.Fd()}
	if kind.Kernel.Namespaces {
		h.pid, err = sandbox.SpawnInit(kind, files)
	} else {
		h.pid, err = syscall.ForkExec(process.SelfPath, process.Confine.Args(),
			&syscall.ProcAttr{Env: process.HelperEnv(), Files: files, Sys: &syscall.SysProcAttr{Setsid: true}})
	}
	if err != nil {
		own.Close()
		return nil, err
	}
	s.children.helpers[h.pid] = true
	_ = own.Send(sandbox.HelperOrder{Helper: kind}) // assign notices a helper that died.
	return h, nil
}

// launch starts a confined command.
func (s *spares) launch(j *spec.Job, stdio []int) (command launched, failure *spec.StartFailure) {
	group, err := newCgroup(j)
	if err != nil {
		return launched{}, spec.FailedAt(spec.StageConfine, fmt.Errorf("making its cgroup: %w", err))
	}
	h, failure := s.assign(j.Command, stdio, group)
	switch {
	case failure != nil:
	case h.kind.Kernel.Namespaces:
		command, failure = s.children.followInit(h, j)
	default:
		command, failure = s.children.followConfine(h, j)
	}
	if failure != nil {
		go group.remove()
		return launched{}, failure
	}
	finish := command.finish
	command.finish = func(outcome *spec.Outcome) {
		finish(outcome)
		if outcome.Reason == spec.Exited {
			outcome.Reason = cmp.Or(group.exceeded(), spec.Exited)
		}
		go group.remove()
	}
	return command, nil
}

// assign gives the command to a spare, or to a new helper if no spare can take it.
func (s *spares) assign(command spec.Command, stdio []int, group cgroup) (*helper, *spec.StartFailure) {
	s.discardStale()
	kind := sandbox.HelperFor(command)
	at := slices.IndexFunc(s.waiting, func(h *helper) bool { return h.kind == kind })
	s.inDemand = at >= 0
	if s.inDemand {
		h := s.waiting[at]
		s.waiting = slices.Delete(s.waiting, at, at+1)
		if h.expiry.Stop() && h.take(command, stdio, group) == nil {
			return h, nil
		}
	}
	h, err := s.start(kind)
	switch {
	case err == nil:
		return h, h.take(command, stdio, group)
	case kind.Kernel.Namespaces && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EPERM)):
		return nil,
			&spec.StartFailure{
				Stage: spec.StageConfine,
				Text:  "the machine allows no further namespaces (user.max_user_namespaces)",
			}
	default:
		return nil, spec.FailedAt(spec.StageSetup, err)
	}
}

// take waits until the helper is prepared, and sends it the command. After a failure, the command has not started.
func (h *helper) take(command spec.Command, stdio []int, group cgroup) *spec.StartFailure {
	var report sandbox.HelperReport
	err := h.channel.Receive(&report)
	if err == nil && report.Failure == nil {
		err = group.take(h.pid)
	}
	if err == nil && report.Failure == nil {
		err = h.channel.Send(sandbox.HelperOrder{Command: &command}, stdio...)
	}
	if err != nil {
		report.Failure = spec.FailedAt(spec.StageSetup, fmt.Errorf("its helper ended early: %w", err))
	}
	if report.Failure != nil {
		h.channel.Close()
	}
	return report.Failure
}
