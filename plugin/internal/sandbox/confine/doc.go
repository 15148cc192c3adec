// Package confine is the helper process that drops to a user, enters the basic sandbox, lowers its limits, and then becomes
// the command. Confining a thread of the supervisor would be faster, but would put its memory inside the sandbox.
package confine
