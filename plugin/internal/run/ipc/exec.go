// Package ipc starts this binary again as a helper process, and connects the two.
package ipc

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"
)

// SelfPath is the running binary. On Linux it stays so after the file has been replaced.
var SelfPath = func() string {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe"
	}
	path, _ := os.Executable()
	return path
}()

// StartCommand calls the function that executes a run's command. It outlasts the moment in which a file that was just
// written is still open in some forked child.
func StartCommand(execute func() error) error {
	defer useUsualSlack()()
	for pause := time.Millisecond; ; pause *= 2 {
		if err := execute(); !errors.Is(err, syscall.ETXTBSY) || pause > 256*time.Millisecond {
			return err
		}
		time.Sleep(pause)
	}
}
