package gateway

import (
	"net/netip"
	"os"
	"slices"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// maxNames bounds what a wildcard lets a command make the relay remember.
const maxNames = 1 << 16

var (
	localhost = netip.MustParseAddr("127.0.0.1")
	standIns  = netip.MustParsePrefix("127.128.0.0/9")
)

// isStandIn recognises an address that stands for a name whose own would not do inside: one that a proxy resolves, one
// without IPv4, or one of this machine.
func isStandIn(address netip.Addr) bool { return standIns.Contains(address) }

// names remembers, for the whole run, what the resolver has answered.
type names struct {
	mu        sync.Mutex
	byAddress map[netip.Addr][]string
	standIns  map[string]netip.Addr
	ipv6      map[string][]netip.Addr
	last      netip.Addr
	count     int
}

// learn returns the addresses to answer with: those of IPv4, or else a stand-in. It returns none past maxNames.
func (n *names) learn(name string, addresses []netip.Addr) (answers []netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byAddress == nil {
		n.byAddress, n.standIns, n.ipv6, n.last = map[netip.Addr][]string{}, map[string]netip.Addr{},
			map[string][]netip.Addr{}, standIns.Addr()
	}
	if n.count >= maxNames {
		return nil
	}
	n.ipv6[name] = nil
	for _, address := range addresses {
		address = address.Unmap()
		if address.Is6() {
			n.ipv6[name] = append(n.ipv6[name], address)
		} else if !spec.IsThisMachine(address, nil) {
			answers = append(answers, address)
		}
	}
	if answers == nil {
		if _, known := n.standIns[name]; !known {
			n.last = n.last.Next()
			n.standIns[name] = n.last
		}
		answers = []netip.Addr{n.standIns[name]}
	}
	for _, address := range answers {
		if !slices.Contains(n.byAddress[address], name) {
			n.byAddress[address] = append(n.byAddress[address], name)
			n.count++
		}
	}
	return answers
}

// otherFamily returns a name's IPv6 addresses, for a machine that has no way to the others.
func (n *names) otherFamily(name string) []netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ipv6[name]
}

// hostsAt returns what a command may have meant by an address.
func (n *names) hostsAt(address netip.Addr) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch known := n.byAddress[address]; {
	case isStandIn(address) && known != nil:
		return slices.Clone(known)
	case address == localhost, address == netip.IPv6Loopback():
		return []string{address.String(), "localhost"}
	case address == spec.MachineAddress:
		hostname, _ := os.Hostname()
		return []string{spec.CanonicalHost(hostname), address.String()}
	default:
		return append(slices.Clone(known), address.String())
	}
}
