package launch

import (
	"os/exec"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// start gives the plugin the kernel's usual timer slack. It would inherit this thread's, and pass that on to its commands.
func start(cmd *exec.Cmd) error {
	const usual = 50 * time.Microsecond
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if own, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0); err == nil {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(usual), 0, 0, 0)
		defer func() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(own), 0, 0, 0) }()
	}
	return cmd.Start()
}
