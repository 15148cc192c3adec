//go:build unix

package job

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/ipc"
)

// Spawn starts the command as a child in a new session. Any confinement is the caller's to set up first.
func (c Command) Spawn(stdin, stdout, stderr int) (pid int, _ *StartFailure) {
	err := ipc.StartCommand(func() (err error) {
		pid, err = syscall.ForkExec(c.Path, c.Args, &syscall.ProcAttr{
			Dir: c.Cwd, Env: c.Env, Files: []uintptr{uintptr(stdin), uintptr(stdout), uintptr(stderr)},
			Sys: &syscall.SysProcAttr{Setsid: true, Setctty: c.Terminal, Ctty: unix.Stdout},
		})
		return err
	})
	if err != nil {
		return 0, FailedAt(StageExec, err)
	}
	return pid, nil
}
