package endpoint

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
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

// OwnAddresses returns those of the machine's interfaces.
func OwnAddresses() (own []netip.Addr) {
	all, _ := net.InterfaceAddrs() // Loopback is known without them.
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	return own
}

// NamesThisMachine reports whether a URL's host is this machine, as far as that shows without asking DNS.
func NamesThisMachine(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.IsLoopback() || IsThisMachine(address, OwnAddresses())
	}
	name, _ := os.Hostname() // Without one, no URL has it.
	host = Canonical(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || host == Canonical(name)
}
