package spec

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"os"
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

// AnyEndpoint is "*".
var AnyEndpoint = Endpoint{Bound: OtherMachines}

// ParseEndpoint reads "*", "443", "host:443", "*.domain:443", "192.0.2.1:443" or "[2001:db8::1]:443".
func ParseEndpoint(text string) (Endpoint, error) {
	host, portText, err := net.SplitHostPort(text)
	switch {
	case text == "*":
		return AnyEndpoint, nil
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
	if _, err := netip.ParseAddr(host); err != nil && host != "" && !IsHostName(CanonicalHost(domain)) {
		return Endpoint{}, errors.New("has a host that is no name in ASCII, *.domain or address")
	}
	parsed := Endpoint{Host: CanonicalHost(host), Port: uint16(port)}
	if isWildcard {
		parsed.Bound = NotLocal
	}
	return parsed, nil
}

// CanonicalHost spells a name or an address in the one way that is compared.
func CanonicalHost(host string) string {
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

// IsHostName reports whether a canonical host is a host name. No name ends in a number, which some resolvers would take
// for an address.
func IsHostName(host string) bool {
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

// EndpointsText spells a list for a message.
func EndpointsText(list []Endpoint) string {
	texts := make([]string, len(list))
	for i, e := range list {
		texts[i] = e.String()
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

// Origin is a web server. Its Host is a name or an address.
type Origin struct {
	Endpoint
	IsTLS bool
}

// PortOf returns a URL's port, or the one that its scheme implies.
func PortOf(u *url.URL) string {
	return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
}

// ParseOrigin reads "https://host" or "http://host:port". Its error completes "The origin ...".
func ParseOrigin(text string) (Origin, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "https" && u.Scheme != "http":
		return Origin{}, errors.New("does not start with https:// or http://")
	case u.User != nil || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "":
		return Origin{}, errors.New("has more than a host and a port")
	case u.Hostname() == "" || strings.Contains(u.Host, "*"):
		return Origin{}, errors.New("does not name one host")
	}
	parsed, err := ParseEndpoint(net.JoinHostPort(u.Hostname(), PortOf(u)))
	return Origin{parsed, u.Scheme == "https"}, err
}

// Is reports whether both are the same server, whatever their bounds.
func (o Origin) Is(other Origin) bool {
	return o.Host == other.Host && o.Port == other.Port && o.IsTLS == other.IsTLS
}

// URL leaves out the port that the scheme implies.
func (o Origin) URL() *url.URL {
	if o.IsTLS {
		return &url.URL{Scheme: "https", Host: strings.TrimSuffix(o.Endpoint.String(), ":443")}
	}
	return &url.URL{Scheme: "http", Host: strings.TrimSuffix(o.Endpoint.String(), ":80")}
}

func (o Origin) String() string { return o.URL().String() }

// metadataServices are those of clouds that put theirs at an address which is not link-local.
var metadataServices = []netip.Addr{
	netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"), netip.MustParseAddr("100.100.100.200"),
	netip.MustParseAddr("168.63.129.16"),
}

var thisNetwork = netip.MustParsePrefix("0.0.0.0/8")

// IsThisMachine takes the addresses of the machine's interfaces.
func IsThisMachine(address netip.Addr, own []netip.Addr) bool {
	address = address.Unmap().WithZone("")
	return address.IsLoopback() || address.IsUnspecified() || thisNetwork.Contains(address) ||
		slices.Contains(own, address)
}

// Admits takes the addresses of the machine's interfaces.
func (b Bound) Admits(address netip.Addr, own []netip.Addr) bool {
	address = address.Unmap().WithZone("")
	if b == NotLocal {
		own = nil
	}
	return b == Anywhere ||
		!IsThisMachine(address, own) && !address.IsLinkLocalUnicast() && !address.IsMulticast() &&
			!slices.Contains(metadataServices, address)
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
	host = CanonicalHost(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || host == CanonicalHost(name)
}
