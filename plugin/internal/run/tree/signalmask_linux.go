//go:build !portable

package tree

import (
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

// startUnblocked starts cmd with no signal blocked. A child inherits the mask of the thread that starts it.
func startUnblocked(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked unix.Sigset_t
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, &blocked); err != nil {
		return err
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &blocked, nil) }()
	return cmd.Start()
}
