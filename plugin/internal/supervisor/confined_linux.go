package supervisor

import (
	"errors"
	"io"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/confine"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/procfs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// launchConfined starts the command through the helper of package confine.
func launchConfined(command job.Command, stdio []uintptr) (pid int, release func(), failure *job.StartFailure) {
	helper, theirs, err := ipc.NewChannel()
	if err != nil {
		return 0, nil, job.FailedAt(job.StageSetup, err)
	}
	defer helper.Close()
	pid, err = syscall.ForkExec(ipc.SelfPath, ipc.Confine.Args(), &syscall.ProcAttr{
		Env: ipc.HelperEnv(), Files: append(stdio, theirs.Fd()), Sys: &syscall.SysProcAttr{Setsid: true},
	})
	_ = theirs.Close()
	if err != nil {
		return 0, nil, job.FailedAt(job.StageSetup, err)
	}
	// The helper grants itself its /proc entry, a grant that lasts only while the kernel keeps that entry cached.
	pin, _ := os.Open(procfs.Path(pid, ""))
	release = func() { _ = pin.Close() }

	for err = helper.Send(command); err == nil && failure == nil; {
		var report confine.Report
		err = helper.Receive(&report)
		failure = report.Failure
		for _, listener := range helper.TakeDescriptors() {
			go guard(listener, command)
		}
	}
	if errors.Is(err, io.EOF) { // Executing the command closed the helper's end.
		return pid, release, nil
	}
	release()
	_ = syscall.Kill(pid, syscall.SIGKILL)
	_, _ = syscall.Wait4(pid, nil, 0, nil)
	if failure == nil {
		failure = job.FailedAt(job.StageSetup, err)
	}
	return 0, nil, failure
}

// guard answers a sandbox's seccomp notifications. Should it fail to, closing the listener fails the calls.
func guard(listener int, command job.Command) {
	defer unix.Close(listener)
	_ = command.User.Do(func() { sandbox.Guard(listener, *command.Sandbox, checkTarget) })
}

// checkTarget lets a run act on its own threads, processes and groups.
func checkTarget(target int) error {
	switch {
	case target == 0: // The caller's own group.
		return nil
	case target == -1:
		return unix.EPERM
	case target < 0:
		// A group lies within one session, and the run's sessions hold nothing else.
		if slices.ContainsFunc(procfs.WithDescendants(procfs.OwnChildren()), func(p procfs.Process) bool {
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
