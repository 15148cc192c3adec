// Package process is what every process of this binary needs: starting the binary again as a helper and talking to it,
// acting as another user, reading /proc, a clock that leaves out pauses, and the log.
package process

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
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
	return fault.Retry{
		Attempts: 10,
		Pause:    func(attempt int) time.Duration { return time.Millisecond << (attempt - 1) },
		While:    func(err error) bool { return errors.Is(err, syscall.ETXTBSY) },
	}.Do(context.Background(), func(int) error { return execute() })
}

// The plugin and its supervisors log hclog's JSON lines on stderr, which a host passes on to
// its own logger.

// Stderr is the process's own stderr. go-plugin replaces os.Stderr by a pipe that not every host reads.
var Stderr = os.Stderr

// NewLogger returns a logger for a part of the adapter.
func NewLogger(name string) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: name, Level: hclog.Info, Output: Stderr, JSONFormat: true})
}

// The connect proxy is how a sandbox's init process asks its supervisor for a socket outside. It has no rules of its
// own.

// ConnectRequest is one connect of the command's.
type ConnectRequest struct {
	To     netip.AddrPort
	IsIPv6 bool
	// FoundNobody is true when the address was the sandbox's own, and nothing listens there. That is only to be noted.
	FoundNobody bool
	id          uint32
}
