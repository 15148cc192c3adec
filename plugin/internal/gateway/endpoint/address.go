package endpoint

import (
	"net/netip"
	"slices"
)

// metadataServices are those of clouds that put theirs at an address which is not link-local.
var metadataServices = []netip.Addr{
	netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"), netip.MustParseAddr("100.100.100.200"), netip.MustParseAddr("168.63.129.16"),
}

var thisNetwork = netip.MustParsePrefix("0.0.0.0/8")

// IsThisMachine takes the addresses of the machine's interfaces.
func IsThisMachine(address netip.Addr, own []netip.Addr) bool {
	address = address.Unmap().WithZone("")
	return address.IsLoopback() || address.IsUnspecified() || thisNetwork.Contains(address) || slices.Contains(own, address)
}

// Admits takes the addresses of the machine's interfaces.
func (b Bound) Admits(address netip.Addr, own []netip.Addr) bool {
	address = address.Unmap().WithZone("")
	if b == NotLocal {
		own = nil
	}
	return b == Anywhere || !IsThisMachine(address, own) && !address.IsLinkLocalUnicast() && !address.IsMulticast() && !slices.Contains(metadataServices, address)
}
