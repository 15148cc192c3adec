// Package reach starts this binary on a target and connects to it, through the user's own ssh or kubectl. Their exit
// status never says how a run ended.
package reach

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/remote/targets"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Way leads to one daemon.
type Way interface {
	// Open starts it, and returns the first connection.
	Open(ctx context.Context) (io.ReadWriteCloser, error)
	// Reopen returns another, or an *Ended if there is no daemon any more.
	Reopen(ctx context.Context) (io.ReadWriteCloser, error)
	// Explain says why the daemon was told to end, or nothing.
	Explain(ctx context.Context) string
	// Close removes what Open has made there.
	Close()
}

// Order is what a way is for.
type Order struct {
	Target targets.Target
	// Session names the daemon, and Release is the plugin's.
	Session, Release string

	// The rest is the run's, on Kubernetes, where each has its own daemon.
	RunID, AgentID string
	Timeout, Grace time.Duration
	MemoryMB       float64
	OnWait         func(sentence string)
}

// New opens nothing yet.
func New(order Order) Way {
	if order.Target.IsSSH() {
		return &sshWay{Order: order}
	}
	return &kubeWay{Order: order}
}

// Ended is the error for a daemon that is gone.
type Ended struct {
	Code shared.ErrorCode
	// Cause is a clause.
	Cause string
	// IsStopped is true when its runs' processes are known to be gone too.
	IsStopped bool
}

func (e *Ended) Error() string { return e.Cause }

// permanent marks a cause that trying again does not cure.
type permanent struct{ error }

func permanentf(format string, args ...any) error { return permanent{fmt.Errorf(format, args...)} }

// IsTransient reports whether a failure to open a way may pass by itself.
func IsTransient(err error) bool { return !errors.As(err, new(permanent)) }

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}
