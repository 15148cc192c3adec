//go:build !linux

package paths

func hasNoLinks(string) bool { return false }
