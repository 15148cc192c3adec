//go:build !linux

package runs

import (
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// processTable has nothing to go by on this system.
type processTable struct{}

func (*processTable) measure(shared.Spawned) (cpuSec float64, memoryBytes int64) { return 0, 0 }
