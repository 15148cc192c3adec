//go:build !linux

package far

// Main returns at once: a target runs Linux.
func Main(Engine) {}
