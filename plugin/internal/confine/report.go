// Package confine is the helper process that drops to a user, enters a sandbox, lowers its limits, and then becomes the
// command. Confining a thread of the supervisor would be faster, but would put its memory inside the sandbox.
package confine

import "github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/job"

// Report goes from the helper to its supervisor. One without a failure carries the seccomp listener.
type Report struct{ Failure *job.StartFailure }
