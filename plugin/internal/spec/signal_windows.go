package spec

import "syscall"

// SignalName is never needed: no signal ends a Windows process.
func SignalName(signal syscall.Signal) string { return signal.String() }

// GroupOf returns 0: Windows has no process groups to signal.
func GroupOf(int) int { return 0 }

// SignalNamed stands for Ctrl-Break, whatever the name.
func SignalNamed(string) syscall.Signal { return syscall.SIGTERM }
