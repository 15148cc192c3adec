// Package endpoint is an entry of sandbox.network: a TCP port, on one host, on those of a domain, or on any.
package endpoint

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const maxNameBytes = 253

// Endpoint is where a command may connect.
type Endpoint struct {
	// Host is a lower-case name, "*.domain", an address, or empty for any.
	Host string
	// Port is 0 for any.
	Port  uint16
	Bound Bound
}

// Bound says which addresses an endpoint must not lead to. A greater one forbids more.
type Bound int

// The bounds.
const (
	Anywhere Bound = iota
	// NotLocal forbids loopback and link-local addresses, and OtherMachines this machine's own as well.
	NotLocal
	OtherMachines
)

// Any is "*".
var Any = Endpoint{Bound: OtherMachines}

// Parse reads "*", "443", "host:443", "*.domain:443", "192.0.2.1:443" or "[2001:db8::1]:443".
func Parse(text string) (Endpoint, error) {
	host, portText, err := net.SplitHostPort(text)
	switch {
	case text == "*":
		return Any, nil
	case strings.Contains(text, "/"):
		return Endpoint{}, errors.New("is a URL or a range of addresses")
	case err != nil:
		host, portText = "", text
	case host == "":
		return Endpoint{}, errors.New("has no host before its colon")
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return Endpoint{}, errors.New("has no port from 1 to 65535")
	}
	domain, isWildcard := strings.CutPrefix(host, "*.")
	if _, err := netip.ParseAddr(host); err != nil && host != "" && !IsName(Canonical(domain)) {
		return Endpoint{}, errors.New("has a host that is no name in ASCII, *.domain or address")
	}
	parsed := Endpoint{Host: Canonical(host), Port: uint16(port)}
	if isWildcard {
		parsed.Bound = NotLocal
	}
	return parsed, nil
}

// Canonical spells a name or an address in the one way that is compared.
func Canonical(host string) string {
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().String()
	}
	// strings.ToLower would turn the Kelvin sign into a k.
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, strings.TrimSuffix(host, "."))
}

// IsName reports whether a canonical host is a host name. No name ends in a number, which some resolvers would take for
// an address.
func IsName(host string) bool {
	labels := strings.Split(host, ".")
	return len(host) <= maxNameBytes && strings.Trim(labels[len(labels)-1], "0123456789") != "" &&
		!slices.ContainsFunc(labels, func(label string) bool {
			return label == "" || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != ""
		})
}

func (e Endpoint) String() string {
	port := strconv.Itoa(int(e.Port))
	switch {
	case e.Port == 0:
		return "*"
	case e.Host == "":
		return port
	default:
		return net.JoinHostPort(e.Host, port)
	}
}

// Matches reports whether the endpoint covers a canonical name, address or wildcard.
func (e Endpoint) Matches(host string) bool {
	if suffix, isWildcard := strings.CutPrefix(e.Host, "*"); isWildcard {
		return strings.HasSuffix(host, suffix)
	}
	return e.Host == "" || e.Host == host
}

// Allow returns the host and port as the list allows them, and whether it does.
func Allow(list []Endpoint, host string, port uint16) (granted Endpoint, allowed bool) {
	granted = Endpoint{Host: host, Port: port, Bound: OtherMachines}
	for _, e := range list {
		if (e.Port == port || e.Port == 0) && e.Matches(host) {
			allowed, granted.Bound = true, min(granted.Bound, e.Bound)
		}
	}
	return granted, allowed
}

// NamesHosts reports whether any entry is more than a port.
func NamesHosts(list []Endpoint) bool {
	return slices.ContainsFunc(list, func(e Endpoint) bool { return e.Host != "" || e.Port == 0 })
}

// Ports returns the list's ports in order, each once.
func Ports(list []Endpoint) []uint16 {
	ports := make([]uint16, len(list))
	for i, e := range list {
		ports[i] = e.Port
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// Text spells a list for a message.
func Text(list []Endpoint) string {
	texts := make([]string, len(list))
	for i, e := range list {
		texts[i] = e.String()
	}
	return "[" + strings.Join(texts, ", ") + "]"
}
