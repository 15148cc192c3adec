//go:build unix && (!linux || portable)

package supervise

import (
	"errors"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// spares has nothing to hold: this system confines no command.
type spares struct {
	children   children
	allExpired <-chan time.Time
}

func (*spares) release() {}

func (*spares) prepare(sandbox.Helper) {}

func (*spares) launch(*spec.Job, []int) (launched, *spec.StartFailure) {
	return launched{}, spec.FailedAt(spec.StageConfine, errors.ErrUnsupported)
}
