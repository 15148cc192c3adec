//go:build !linux

package confine

// Main returns at once: only Linux has this helper.
func Main() {}
