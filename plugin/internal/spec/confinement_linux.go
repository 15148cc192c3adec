//go:build !portable

package spec

// CanConfine is whether this build can apply a sandbox, a user and limits other than on output.
const CanConfine = true
