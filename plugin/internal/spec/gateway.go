package spec

import (
	"crypto/rand"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpproxy"
)

// APIAccess is one run's access.
type APIAccess struct {
	// API is the server's URL.
	API *url.URL
	// TaskID is empty for a run without a task.
	RunID, AgentID, TaskID string
	// AuthToken is the run's own, with which the gateway reads what it must know.
	AuthToken string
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
	// StandInInBody is true when a key's stand-in went out in a request's body, where it is not replaced.
	StandInInBody bool
}

var (
	// ResolverAddress is the sandbox's name server. A system without a resolv.conf asks there too.
	ResolverAddress = netip.MustParseAddrPort("127.0.0.1:53")
	// MachineAddress is that of the sandbox's host name.
	MachineAddress = netip.MustParseAddr("127.0.1.1")
	// StandIns are the addresses for names whose own would not do in a sandbox: one that a proxy resolves, one without
	// IPv4, and one of this machine.
	StandIns = netip.MustParsePrefix("127.128.0.0/9")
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

// wellKnownPrefix matches the starts of keys that clients check, or by which they tell one kind of key from another.
var wellKnownPrefix = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:sk-(?:ant-[a-z]{3,5}\d\d-|ant-|proj-|svcacct-|admin-|or-v1-)?|[spr]k_(?:live|test)_|` +
		`gh[pousr]_|github_pat_|gl[a-z]{2,4}-|xox[a-z]-|xapp-|AIza|ya29\.|AKIA|ASIA|hf_|npm_|pypi-|gsk_|xai-|pplx-|r8_|` +
		`dapi|shp[a-z]{2}_|SG\.|re_|lin_api_|ntn_|secret_|do[opr]_v1_|tskey-[a-z]{3,6}-|sntry[su]_|whsec_|pat-na1-)`)
})

// NewStandIn returns a made-up key that a client takes for one of the same kind: it has the key's well-known prefix,
// and the colon of "user:password". It is as long as the key where that leaves it unguessable, so that it can take an
// echo's place.
func NewStandIn(value string) string {
	const shortest = 21
	prefix := wellKnownPrefix().FindString(value)
	length := max(len(value), len(prefix)+shortest)
	standIn := prefix + "standin" + rand.Text() + strings.Repeat("0", length)
	if colon := strings.IndexByte(value, ':'); colon >= 0 {
		if colon == len(value)-1 { // The password is empty.
			colon = length - 1
		}
		standIn = standIn[:colon] + ":" + standIn[colon:]
	}
	return standIn[:length]
}

// Certificate is a certificate for a run's origins, and its key, as DER.
type Certificate struct{ DER, Key []byte }

// NeedsCertificate reports whether any key goes to an origin that uses TLS.
func (s *Keyring) NeedsCertificate() bool {
	return slices.ContainsFunc(s.Origins(), func(o Origin) bool { return o.IsTLS })
}
