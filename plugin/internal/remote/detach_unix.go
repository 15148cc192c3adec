//go:build unix

package remote

import (
	"os/exec"
	"syscall"
)

// detach keeps a terminal's Ctrl-C and prompts from the program, and has its end take a ProxyCommand with it.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
