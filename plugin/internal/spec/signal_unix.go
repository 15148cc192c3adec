//go:build unix

package spec

import (
	"cmp"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// SignalName spells a signal as a shell does.
func SignalName(signal syscall.Signal) string {
	const firstRealTime = 34
	switch name := unix.SignalName(signal); {
	case name != "":
		return name
	case signal == firstRealTime:
		return "SIGRTMIN"
	case signal > firstRealTime:
		return fmt.Sprintf("SIGRTMIN+%d", int(signal)-firstRealTime)
	default:
		return fmt.Sprintf("SIG%d", int(signal))
	}
}

// GroupOf returns the process group of a job's command.
func GroupOf(pid int) int { return pid }

// StatusOf reads what wait returned.
func StatusOf(status syscall.WaitStatus) *Status {
	if status.Signaled() {
		return &Status{Code: status.ExitStatus(), Signal: status.Signal()}
	}
	return &Status{Code: status.ExitStatus()}
}

// SignalNamed returns SIGTERM for no name.
func SignalNamed(name string) syscall.Signal { return cmp.Or(unix.SignalNum(name), unix.SIGTERM) }
