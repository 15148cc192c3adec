package spec

import (
	"crypto/rand"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// APIAccess is one run's access.
type APIAccess struct {
	// API is the server's URL.
	API   *url.URL
	RunID string
	// Tokens has the real token for each stand-in.
	Tokens map[string]string
	// IsFull is true when every route passes.
	IsFull bool
}

// NetworkRules say where a run may connect.
type NetworkRules struct {
	Allowed []Endpoint
	// Gateway is the port on 127.0.0.1 that stands for Paperclip, or 0. It takes the connections to APIPorts of this
	// machine, and none goes to API.
	Gateway  uint16
	APIPorts []uint16
	API      Endpoint
	// WithoutAPI closes the gateway too, for a run whose only network is its keys' origins.
	WithoutAPI bool
	// Proxy is the machine's.
	Proxy httpproxy.Config
	// Nameserver is the address to ask for names, or empty for the system's.
	Nameserver string
}

// NetworkNotes say what a command did not reach.
type NetworkNotes struct {
	// Refused holds names, and hosts with their ports.
	Refused []string
	// Failed holds the allowed hosts that could not be reached, each with the reason.
	Failed []string
	// Unsent is true when a proxy had not taken all of the command's data when the run ended.
	Unsent bool
}

var (
	// ResolverAddress is the sandbox's name server. A system without a resolv.conf asks there too.
	ResolverAddress = netip.MustParseAddrPort("127.0.0.1:53")
	// MachineAddress is that of the sandbox's host name.
	MachineAddress = netip.MustParseAddr("127.0.1.1")
)

// Key is one secret.
type Key struct {
	Value, StandIn string
	Origins        []Origin
}

// Keyring is a run's keys. A nil one has none.
type Keyring struct {
	Keys []Key
	// Certificate is what the command is shown in place of the origins' certificates.
	Certificate Certificate
	// Roots are the certificates that vouch for the real servers, as PEM.
	Roots []byte
}

// Values returns the real keys.
func (s *Keyring) Values() (values []string) {
	if s != nil {
		for _, key := range s.Keys {
			values = append(values, key.Value)
		}
	}
	return values
}

// Origins returns those of all keys.
func (s *Keyring) Origins() (origins []Origin) {
	if s != nil {
		for _, key := range s.Keys {
			origins = append(origins, key.Origins...)
		}
	}
	return origins
}

// MinKeyBytes keeps an ordinary word from being taken for an echo.
const MinKeyBytes = 8

// NewStandIn is as long as the key where that leaves it unguessable, so that it can take an echo's place.
func NewStandIn(value string) string {
	const shortest = 20
	length := max(len(value), shortest)
	standIn := "standin_" + rand.Text()
	return (standIn + strings.Repeat("0", length))[:length]
}

// Certificate is a certificate for a run's origins, and its key, as DER.
type Certificate struct{ DER, Key []byte }

// NeedsCertificate reports whether any key goes to an origin that uses TLS.
func (s *Keyring) NeedsCertificate() bool {
	return slices.ContainsFunc(s.Origins(), func(o Origin) bool { return o.IsTLS })
}
