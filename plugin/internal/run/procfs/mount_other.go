//go:build !linux

package procfs

// HidesProcesses is false on this system.
func HidesProcesses() bool { return false }
