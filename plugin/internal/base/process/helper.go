package process

import (
	"context"
	"errors"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
)

// OLDPackage ipc starts this binary again as a helper process, and connects the two.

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
	return fault.Retry{
		Attempts: 10,
		Pause:    func(attempt int) time.Duration { return time.Millisecond << (attempt - 1) },
		While:    func(err error) bool { return errors.Is(err, syscall.ETXTBSY) },
	}.Do(context.Background(), func(int) error { return execute() })
}

// OLDPackage logging is the log of the plugin and its supervisors: hclog's JSON lines on stderr, which a host passes on to
// its own logger.

// Stderr is the process's own stderr. go-plugin replaces os.Stderr by a pipe that not every host reads.
var Stderr = os.Stderr

// NewLogger returns a logger for a part of the adapter.
func NewLogger(name string) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: hclog.Info, Output: Stderr, JSONFormat: true})
}
