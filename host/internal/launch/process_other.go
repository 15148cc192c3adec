//go:build !linux

package launch

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// IsAlive reports whether a process that is not a child still runs.
func IsAlive(pid int) bool {
	process, err := os.FindProcess(pid)
	if err != nil {
		return false
	}
	defer func() { _ = process.Release() }()
	return !errors.Is(process.Signal(syscall.Signal(0)), os.ErrProcessDone)
}

func start(cmd *exec.Cmd) error { return cmd.Start() }
