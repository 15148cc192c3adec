//go:build !linux || portable

package spec

// CanConfine is whether this build can apply a sandbox, a user and limits other than on output. The build tag
// "portable" selects, on Linux, the code for systems without subreapers.
const CanConfine = false
