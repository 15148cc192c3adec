//go:build !linux

package sandboxinit

// Main returns at once: only Linux has this helper.
func Main() {}
