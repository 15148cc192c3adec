// Package wayout is how a sandbox's init process asks its supervisor for a socket outside. It has no rules of its own.
package wayout

import "net/netip"

// Request is one connect of the command's.
type Request struct {
	To     netip.AddrPort
	IsIPv6 bool
	// FoundNobody is true when the address was the sandbox's own, and nothing listens there. That is only to be noted.
	FoundNobody bool
	id          uint32
}
