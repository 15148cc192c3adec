package process

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// useUsualSlack gives this thread the kernel's usual timer slack, for a command to inherit. The plugin's is far larger.
func useUsualSlack() (restore func()) {
	const usual = 50 * time.Microsecond
	runtime.LockOSThread()
	own, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(usual), 0, 0, 0)
	return func() {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(own), 0, 0, 0)
		runtime.UnlockOSThread()
	}
}
