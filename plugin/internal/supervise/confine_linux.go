//go:build !portable

package supervise

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// CanConfine is whether this build can apply a sandbox, a user and limits other than on output.
const CanConfine = true

// progress goes from the confining helper to its supervisor. One without a failure carries the seccomp listener.
type progress struct{ Failure *StartFailure }

// launchConfined starts a helper that confines itself and then becomes the command. Confining a thread of the supervisor
// would be faster, but would put memory of the supervisor inside the sandbox.
func launchConfined(command Command, stdio []uintptr) (pid int, release func(), failure *StartFailure) {
	helper, theirs, err := newChannel()
	if err != nil {
		return 0, nil, failAt(StageSetup, err)
	}
	defer helper.close()
	pid, err = syscall.ForkExec(selfPath, []string{os.Args[0], roleConfine}, &syscall.ProcAttr{
		Env: helperEnv(), Files: append(stdio, theirs.Fd()), Sys: &syscall.SysProcAttr{Setsid: true},
	})
	_ = theirs.Close()
	if err != nil {
		return 0, nil, failAt(StageSetup, err)
	}
	// The helper grants itself its /proc entry, a grant that lasts only while the kernel keeps that entry cached.
	pin, _ := os.Open(fmt.Sprint("/proc/", pid))
	release = func() { _ = pin.Close() }

	for err = helper.send(command); err == nil && failure == nil; {
		var p progress
		err = helper.receive(&p)
		failure = p.Failure
		for _, listener := range helper.takeDescriptors() {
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
		failure = failAt(StageSetup, err)
	}
	return 0, nil, failure
}

// confine is the helper. It returns only if the command could not be executed.
func confine(supervisor *channel) {
	runtime.LockOSThread() // The sandbox applies to this thread, which exec then makes the only one.
	var command Command
	if supervisor.receive(&command) == nil {
		_ = supervisor.send(progress{becomeCommand(command, supervisor)})
	}
}

func becomeCommand(command Command, supervisor *channel) *StartFailure {
	if user := command.User; user != nil {
		// Writing to /dev/stderr opens the pipe anew, which takes permission.
		err := errors.Join(unix.Fchown(unix.Stdout, user.UID, user.GID), unix.Fchown(unix.Stderr, user.UID, user.GID), user.Become())
		if err != nil {
			return failAt(StageConfine, fmt.Errorf("becoming user %s: %w", user.Name, err))
		}
	}
	if err := os.Chdir(command.Cwd); err != nil {
		return failAt(StageSetup, err)
	}
	if command.Sandbox != nil {
		listener, err := sandbox.Enter(*command.Sandbox)
		if err == nil {
			err = supervisor.send(progress{}, listener)
		}
		if err != nil {
			return failAt(StageConfine, err)
		}
	}
	if err := errors.Join(lowerLimit(unix.RLIMIT_FSIZE, command.FileBytes), lowerLimit(unix.RLIMIT_NOFILE, command.OpenFiles)); err != nil {
		return failAt(StageConfine, err)
	}
	return failAt(StageExec, retryWhileBusy(func() error { return syscall.Exec(command.Path, command.Args, command.Env) }))
}

func lowerLimit(resource int, amount uint64) error {
	if amount == 0 {
		return nil
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(resource, &limit); err != nil {
		return err
	}
	amount = min(amount, limit.Max)
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: amount, Max: amount})
}

// guard answers a sandbox's questions. Should it fail to, closing the listener fails the calls that ask them.
func guard(listener int, command Command) {
	defer unix.Close(listener)
	_ = command.User.Do(func() { sandbox.Guard(listener, *command.Sandbox, judgeTarget) })
}

// judgeTarget lets a run act on its own threads, processes and groups.
func judgeTarget(target int) error {
	self := os.Getpid()
	switch {
	case target == 0: // The caller's own group.
		return nil
	case target == -1:
		return unix.EPERM
	case target < 0:
		// A group lies within one session, and the run's sessions hold nothing else.
		if slices.ContainsFunc(withDescendants(childrenOf(self)), func(p process) bool { return p.group == -target }) {
			return nil
		}
	default:
		for p, exists := readProcess(target); exists; p, exists = readProcess(p.parent) {
			if p.parent == self {
				return nil
			}
		}
	}
	if errors.Is(unix.Kill(target, 0), unix.ESRCH) {
		return unix.ESRCH
	}
	return unix.EPERM
}
