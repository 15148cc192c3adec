package relay

import (
	"fmt"
	"net/netip"
	"os"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
)

// maxNames bounds what a wildcard lets a command make the relay remember.
const maxNames = 1 << 16

var (
	// ResolverAddress is where a system without a resolv.conf asks too.
	ResolverAddress = netip.MustParseAddrPort("127.0.0.1:53")
	machineAddress  = netip.MustParseAddr("127.0.1.1")
	// beforeNames is the last address that stands for no name.
	beforeNames = netip.MustParseAddr("127.128.0.0")
)

// SystemFiles take the place of the machine's in the namespace, so that every name comes to the resolver.
func SystemFiles() map[string]string {
	hostname, _ := os.Hostname()
	return map[string]string{
		"/etc/resolv.conf": fmt.Sprintf("nameserver %v\nsearch .\n", ResolverAddress.Addr()),
		"/etc/hosts":       fmt.Sprintf("127.0.0.1 localhost\n::1 localhost ip6-localhost\n%v %s\n", machineAddress, hostname),
	}
}

// names gives each name an address, for the whole run.
type names struct {
	mu        sync.Mutex
	addresses map[string]netip.Addr
	byAddress map[netip.Addr]string
	last      netip.Addr
}

// addressOf returns an invalid address when there are too many names.
func (n *names) addressOf(name string) netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.addresses == nil {
		n.addresses, n.byAddress, n.last = map[string]netip.Addr{}, map[netip.Addr]string{}, beforeNames
	}
	if _, known := n.addresses[name]; !known && len(n.addresses) < maxNames {
		n.last = n.last.Next()
		n.addresses[name], n.byAddress[n.last] = n.last, name
	}
	return n.addresses[name]
}

// hostsAt returns what a command may have meant by an address. A client that tries both addresses of localhost finds
// the first one open here, so each of them stands for the other too.
func (n *names) hostsAt(address netip.Addr) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch name, isName := n.byAddress[address]; {
	case isName:
		return []string{name}
	case address == ResolverAddress.Addr():
		return []string{"127.0.0.1", "localhost", "::1"}
	case address == netip.IPv6Loopback():
		return []string{"::1", "localhost", "127.0.0.1"}
	case address == machineAddress:
		hostname, _ := os.Hostname()
		return []string{endpoint.Canonical(hostname), address.String()}
	default:
		return []string{address.WithZone("").String()}
	}
}
