package remote

import (
	"os/exec"
	"syscall"
)

// detach keeps a console's Ctrl-C from the program.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
