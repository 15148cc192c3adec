//go:build unix && (!linux || portable)

package supervisor

import (
	"errors"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
)

// spares has nothing to hold: this system confines no command.
type spares struct {
	children   children
	allExpired <-chan time.Time
}

func (*spares) release() {}

func (*spares) prepare(job.Helper) {}

func (*spares) launch(*job.Job, []int) (launched, *job.StartFailure) {
	return launched{}, job.FailedAt(job.StageConfine, errors.ErrUnsupported)
}
