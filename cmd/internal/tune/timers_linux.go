package tune

import (
	"syscall"
	"time"
)

// RelaxTimers lets this process's timers be 10 ms late, unless it was built with cgo. While a Go program is awake, its
// monitor thread otherwise wakes every 20 µs, and each time sets a timer, which is slow in a virtual machine.
//
// Children inherit that slack, so a host gives plugins the usual one back, and a supervisor commands.
func RelaxTimers() {
	// Only a thread itself may set its slack, and this is the one way to have the monitor do so.
	_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(10*time.Millisecond), 0)
}
