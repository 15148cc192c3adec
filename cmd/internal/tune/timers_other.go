//go:build !linux

package tune

// RelaxTimers does nothing on this system.
func RelaxTimers() {}
