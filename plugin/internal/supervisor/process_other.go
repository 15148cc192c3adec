//go:build unix && !linux

package supervisor

import (
	"errors"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/job"
)

func prepareProcess() {}

func launchConfined(job.Command, []uintptr) (int, func(), *job.StartFailure) {
	return 0, nil, job.FailedAt(job.StageConfine, errors.ErrUnsupported)
}
