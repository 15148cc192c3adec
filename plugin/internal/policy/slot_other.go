//go:build !linux

package policy

import "sync/atomic"

var taken atomic.Int64

// takeSlot claims one of n slots of this process, or returns nil if none is free.
func takeSlot(_ string, n int) (leave func(), err error) {
	if taken.Add(1) > int64(n) {
		taken.Add(-1)
		return nil, nil
	}
	return func() { taken.Add(-1) }, nil
}
