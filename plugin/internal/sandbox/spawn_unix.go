//go:build unix

package sandbox

import (
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// Spawn starts the command as a child in a new session. Any confinement is the caller's to set up first.
func Spawn(c spec.Command, stdin, stdout, stderr int) (pid int, _ *spec.StartFailure) {
	prepareSignals(c)
	err := process.StartCommand(func() (err error) {
		pid, err = syscall.ForkExec(c.Path, c.Args, &syscall.ProcAttr{
			Dir: c.Cwd, Env: c.Env, Files: []uintptr{uintptr(stdin), uintptr(stdout), uintptr(stderr)},
			Sys: &syscall.SysProcAttr{Setsid: true, Setctty: c.Terminal, Ctty: unix.Stdout},
		})
		return err
	})
	if err != nil {
		return 0, spec.FailedAt(spec.StageExec, err)
	}
	return pid, nil
}

// prepareSignals has a command on a terminal inherit SIGHUP as ignored. The system sends that to its filters when it
// exits.
func prepareSignals(c spec.Command) {
	if c.Terminal {
		signal.Ignore(syscall.SIGHUP)
	}
}
