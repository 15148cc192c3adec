//go:build !linux

package probe

// Main returns at once: only Linux has this helper.
func Main() {}

func ask() Support { return Support{} }
