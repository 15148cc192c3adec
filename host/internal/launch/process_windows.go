package launch

import (
	"os"
	"syscall"
)

// detached keeps the console's Ctrl-C from the plugin: stopping its runs is for the host to decide.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func killGroup(process *os.Process) {
	_ = process.Kill()
}

func privateCopy(string) string { return "" }
