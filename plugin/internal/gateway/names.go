package gateway

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// maxNames bounds what a wildcard lets a command make the relay remember.
const maxNames = 1 << 16

var localhost = netip.MustParseAddr("127.0.0.1")

// names remembers, for the whole run, what the resolver has answered.
type names struct {
	mu        sync.Mutex
	byAddress map[netip.Addr][]string
	standIns  map[string]netip.Addr
	ipv6      map[string][]netip.Addr
	last      netip.Addr
	count     int
	// inHostsFile has the names that a basic sandbox resolves without asking, since it reads the machine's file.
	inHostsFile map[netip.Addr][]string
	hostsFile   sync.Once
}

// learn returns the addresses to answer with: those of IPv4, or else a stand-in. It returns none past maxNames.
func (n *names) learn(name string, addresses []netip.Addr) (answers []netip.Addr) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.byAddress == nil {
		n.byAddress, n.standIns, n.ipv6, n.last = map[netip.Addr][]string{}, map[string]netip.Addr{},
			map[string][]netip.Addr{}, spec.StandIns.Addr()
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
func (n *names) learnHostsFile(path string) {
	text, _ := os.ReadFile(path) // Then the command cannot read it either.
	found := map[netip.Addr][]string{}
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		fields := append(strings.Fields(line), "")
		if address, err := netip.ParseAddr(fields[0]); err == nil && !address.IsUnspecified() {
			for _, name := range fields[1 : len(fields)-1] {
				found[address.Unmap()] = append(found[address.Unmap()], spec.CanonicalHost(name))
			}
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.inHostsFile = found
}

// hostsAt returns what a command may have meant by an address.
func (n *names) hostsAt(address netip.Addr) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch known, listed := n.byAddress[address], n.inHostsFile[address]; {
	case spec.StandIns.Contains(address) && known != nil:
		return slices.Clone(known)
	case address == localhost, address == netip.IPv6Loopback():
		return append([]string{address.String(), "localhost"}, listed...)
	case address == spec.MachineAddress:
		hostname, _ := os.Hostname()
		return append([]string{spec.CanonicalHost(hostname), address.String()}, listed...)
	default:
		return slices.Concat(known, listed, []string{address.String()})
	}
}
