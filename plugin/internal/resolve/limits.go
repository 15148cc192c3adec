package resolve

import (
	"math"
	"runtime"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const megabyte = 1 << 20

// limits are a config's, in the system's units.
type limits struct {
	run                  spec.Limits
	openFiles, fileBytes uint64
}

func resolveLimits(wanted spec.ConfigLimits) (limits, *fault.Fault) {
	for name := range wanted {
		if name != spec.OutputMB && !spec.CanConfine {
			return limits{}, needsLinux("limits." + name)
		}
	}
	// Rounding up keeps a tiny limit from becoming none.
	scaled := func(name string, unit float64) int64 { return int64(math.Ceil(wanted[name] * unit)) }
	return limits{
		run: spec.Limits{
			MemoryBytes: scaled(spec.MemoryMB, megabyte),
			OutputBytes: scaled(spec.OutputMB, megabyte),
			Processes:   int(wanted[spec.Processes]),
			CPU:         time.Duration(scaled(spec.CPUSec, float64(time.Second))),
		},
		openFiles: uint64(wanted[spec.OpenFiles]),
		fileBytes: uint64(scaled(spec.FileSizeMB, megabyte)),
	}, nil
}

func needsLinux(key string) *fault.Fault {
	return fault.New(shared.CodeSandboxUnavailable, "%s cannot be enforced by this build for %s.", key, runtime.GOOS).
		Remedy("Remove it, or run on Linux.")
}
