// Package release says which version a program is.
package release

import (
	"cmp"
	"runtime/debug"
	"strings"
)

// current is the version of a build that has no other. The Makefile reads it here. It must outrank the last
// release.
const current = "0.4.0"

// Version returns what the linker set, or else the tag that the module was built at.
func Version(linked string) string {
	var module string
	if info, known := debug.ReadBuildInfo(); known {
		module = info.Main.Version
	}
	return cmp.Or(linked, ofModule(module))
}

func ofModule(version string) string {
	// Go calls a commit that has no tag before it v0.0.0-TIME-HASH.
	if !strings.HasPrefix(version, "v") || strings.HasPrefix(version, "v0.0.0") {
		return current
	}
	version, _, _ = strings.Cut(version[1:], "+")
	return version
}
