//go:build !portable

package supervisor

import (
	"errors"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/procfs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// followConfine waits until the helper of package confine has become the command.
func (c children) followConfine(h *helper, command job.Command) (launched, *job.StartFailure) {
	defer h.channel.Close()
	// The helper grants itself its /proc entry, a grant that lasts only while the kernel keeps that entry cached.
	pin, _ := os.Open(procfs.Path(h.pid, ""))
	others := maps.Clone(c.helpers)
	delete(others, h.pid)
	for {
		var report job.HelperReport
		err := h.channel.Receive(&report)
		for _, listener := range h.channel.TakeDescriptors() {
			go guard(listener, command, others)
		}
		if errors.Is(err, io.EOF) { // Executing the command closed the helper's end.
			delete(c.helpers, h.pid)
			return launched{pid: h.pid, child: c.adopt(h.pid), finish: func(*job.Outcome) { _ = pin.Close() }}, nil
		}
		if err != nil {
			report.Failure = job.FailedAt(job.StageSetup, err)
		}
		if report.Failure != nil {
			_, _ = pin.Close(), syscall.Kill(h.pid, syscall.SIGKILL)
			return launched{}, report.Failure
		}
	}
}

// guard answers a sandbox's seccomp notifications. Should it fail to, closing the listener fails the calls.
func guard(listener int, command job.Command, helpers map[int]bool) {
	defer unix.Close(listener)
	runtime.GOMAXPROCS(2) // It waits in a system call, and the watch must not wait for it.
	_ = command.User.Do(func() {
		sandbox.Guard(listener, *command.Sandbox, func(target int) error { return checkTarget(target, helpers) })
	})
}

// checkTarget lets a run act on its own threads, processes and groups.
func checkTarget(target int, helpers map[int]bool) error {
	switch {
	case target == 0: // The caller's own group.
		return nil
	case target == -1, helpers[-target], helpers[procfs.ProcessOf(target)]:
		return unix.EPERM
	case target < 0:
		// A group lies within one session, and the run's sessions hold nothing else.
		if slices.ContainsFunc(procfs.WithDescendants(os.Getpid(), procfs.OwnChildren()), func(p procfs.Process) bool {
			group, err := unix.Getpgid(p.PID)
			return err == nil && group == -target
		}) {
			return nil
		}
	default:
		for p, exists := procfs.Read(target); exists; p, exists = procfs.Read(p.Parent) {
			if p.Parent == os.Getpid() {
				return nil
			}
		}
	}
	if errors.Is(unix.Kill(target, 0), unix.ESRCH) {
		return unix.ESRCH
	}
	return unix.EPERM
}
