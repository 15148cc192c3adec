//go:build !linux

package resolve

import "runtime"

// ExecLimits returns the longest argument or variable, and the most that all may add up to.
func ExecLimits() (maxString, maxTotal int) {
	const macOS = 1<<20 - 1<<10
	if runtime.GOOS == "windows" {
		return 32767, macOS
	}
	return macOS, macOS
}
