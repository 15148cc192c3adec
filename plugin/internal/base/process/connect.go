package process

import "net/netip"

// OLDPackage wayout is how a sandbox's init process asks its supervisor for a socket outside. It has no rules of its own.

// ConnectRequest is one connect of the command's.
type ConnectRequest struct {
	To     netip.AddrPort
	IsIPv6 bool
	// FoundNobody is true when the address was the sandbox's own, and nothing listens there. That is only to be noted.
	FoundNobody bool
	id          uint32
}
