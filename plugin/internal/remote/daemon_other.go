//go:build !linux

package remote

// Main returns at once: a target runs Linux.
func Main(Engine) {}
