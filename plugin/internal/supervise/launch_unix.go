//go:build unix

package supervise

import (
	"errors"
	"syscall"
	"time"
)

// launch creates the job's directory and starts its command in a new session. Call release when the run is over.
func launch(job *Job, stdout, stderr int) (pid int, release func(), failure *StartFailure) {
	stdin, err := job.Private.create(job.Command.User)
	if err != nil {
		return 0, nil, failAt(StageSetup, err)
	}
	defer stdin.Close()
	stdio := []uintptr{stdin.Fd(), uintptr(stdout), uintptr(stderr)}
	command := job.Command
	if command.isConfined() {
		return launchConfined(command, stdio)
	}
	err = retryWhileBusy(func() (err error) {
		pid, err = syscall.ForkExec(command.Path, command.Args, &syscall.ProcAttr{
			Dir: command.Cwd, Env: command.Env, Files: stdio, Sys: &syscall.SysProcAttr{Setsid: true},
		})
		return err
	})
	if err != nil {
		return 0, nil, failAt(StageExec, err)
	}
	return pid, func() {}, nil
}

// retryWhileBusy outlasts the moment in which a file that was just written is still open in some forked child.
func retryWhileBusy(execute func() error) error {
	for pause := time.Millisecond; ; pause *= 2 {
		if err := execute(); !errors.Is(err, syscall.ETXTBSY) || pause > 256*time.Millisecond {
			return err
		}
		time.Sleep(pause)
	}
}
