package launch

import (
	"os"
	"syscall"

	"golang.org/x/sys/windows"
)

// detached keeps the console's Ctrl-C from the plugin: stopping its runs is for the host to decide. The plugin gets a
// console of its own without a window, which its commands share.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW}
}

func killGroup(process *os.Process) {
	_ = process.Kill()
}

func privateCopy(string) string { return "" }
