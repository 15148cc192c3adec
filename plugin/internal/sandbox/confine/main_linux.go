package confine

import (
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// Main takes over the process if it was started as this helper. Otherwise it returns at once.
func Main() {
	supervisor := ipc.Confine.Adopt()
	if supervisor == nil {
		return
	}
	runtime.LockOSThread() // The sandbox applies to this thread, which exec then makes the only one.
	var order job.HelperOrder
	if supervisor.Receive(&order) == nil && supervisor.Send(job.HelperReport{}) == nil && supervisor.Receive(&order) == nil {
		_ = supervisor.Send(job.HelperReport{Failure: become(*order.Command, supervisor)})
	}
	os.Exit(1)
}

// become returns only if the command could not be executed.
func become(command job.Command, supervisor *ipc.Channel) *job.StartFailure {
	if err := TakeStreams(supervisor.TakeDescriptors(), command.User); err != nil {
		return job.FailedAt(job.StageSetup, err)
	}
	if command.Terminal {
		if err := unix.IoctlSetInt(unix.Stdout, unix.TIOCSCTTY, 0); err != nil {
			return job.FailedAt(job.StageSetup, err)
		}
	}
	if err := command.User.Become(); err != nil {
		return job.FailedAt(job.StageConfine, err)
	}
	if err := os.Chdir(command.Cwd); err != nil {
		return job.FailedAt(job.StageSetup, err)
	}
	if command.Sandbox != nil {
		listener, err := sandbox.Enter(*command.Sandbox)
		if err == nil {
			err = supervisor.Send(job.HelperReport{}, listener)
		}
		if err != nil {
			return job.FailedAt(job.StageConfine, err)
		}
	}
	if err := LowerLimits(command); err != nil {
		return job.FailedAt(job.StageConfine, err)
	}
	command.PrepareSignals()
	return job.FailedAt(job.StageExec, ipc.StartCommand(func() error { return syscall.Exec(command.Path, command.Args, command.Env) }))
}
