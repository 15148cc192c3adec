package gateway

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/http/httpproxy"
	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// zone resolves every name to its addresses, and has the same service records for each.
type zone []netip.Addr

func (z zone) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return slices.Clone(z), nil
}

func (zone) LookupSRV(context.Context, string, string, string) (string, []*net.SRV, error) {
	return "", []*net.SRV{{Target: "shard.db.test.", Port: 27017}}, nil
}

func (zone) LookupTXT(context.Context, string) ([]string, error) {
	return []string{strings.Repeat("x", 600)}, nil
}

func (zone) LookupMX(context.Context, string) ([]*net.MX, error) {
	return []*net.MX{{Host: "mail.db.test."}}, nil
}

func relayFor(t *testing.T, resolver resolver, entries ...string) *Relay {
	r := &Relay{resolver: resolver, ctx: t.Context()}
	for _, entry := range entries {
		parsed, err := spec.ParseEndpoint(entry)
		if err != nil {
			t.Fatal(err)
		}
		r.Allowed = append(r.Allowed, parsed)
	}
	return r
}

// Nothing here is dialled: a route is only a decision.
func TestRoutes(t *testing.T) {
	own := func() []netip.Addr { return []netip.Addr{netip.MustParseAddr("192.0.2.9")} }
	for _, test := range []struct{ list, name, address, port, want string }{
		{"*", "a.test", "198.51.100.1", "443", "[198.51.100.1:443]"},
		{"*", "", "10.0.0.1", "22", "[10.0.0.1:22]"},
		{"*", "", "192.0.2.9", "22", errRefused.Error()},
		{"*", "", "127.0.0.1", "22", errRefused.Error()},
		{"*", "", "0.0.0.0", "22", errRefused.Error()},
		{"*", "", "169.254.169.254", "80", errRefused.Error()},
		{"*", "", "fd00:ec2::254", "80", errRefused.Error()},
		{"*", "", "100.100.100.200", "80", errRefused.Error()},
		{"*", "a.test", "169.254.169.254", "80", errRefused.Error()},
		{"*", "a.test", "127.0.0.2", "80", errRefused.Error()},
		{"*.test:80", "a.test", "127.0.0.2", "80", errLocal.Error()},
		{"*.test:80 a.test:80", "a.test", "127.0.0.2", "80", "[127.0.0.2:80]"},
		{"a.test:80", "a.test", "198.51.100.1", "81", errRefused.Error()},
		{"a.test:80", "", "198.51.100.1", "80", errRefused.Error()},
		{"* localhost:22", "", "127.0.0.1", "22", "[127.0.0.1:22 [::1]:22]"},
		// Paperclip's port leads to the gateway, by whatever name and whatever is listed.
		{"localhost:3100", "", "127.0.0.1", "3100", "[127.0.0.1:7]"},
		{"192.0.2.9:3100", "", "192.0.2.9", "3100", "[127.0.0.1:7]"},
		{"a.test:3100", "a.test", "127.0.0.2", "3100", "[127.0.0.1:7]"},
		{"*", "", "198.51.100.1", "3100", "[198.51.100.1:3100]"},
	} {
		address := netip.MustParseAddr(test.address)
		r := relayFor(t, zone{address}, strings.Fields(test.list)...)
		r.Gateway, r.APIPorts = 7, []uint16{3100}
		if test.name != "" {
			address = r.names.learn(test.name, []netip.Addr{address})[0]
		}
		found, err := r.route(netip.MustParseAddrPort(net.JoinHostPort(address.String(), test.port)), own)
		got := fmt.Sprint(found.addresses)
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestTheMachinesProxyIsUsedAndNeverReached(t *testing.T) {
	address := netip.MustParseAddr("198.51.100.1")
	r := relayFor(t, zone{address}, "a.test:443", "a.test:5432", "inside.test:443", "proxy.test:3128")
	r.Proxy = httpproxy.Config{HTTPSProxy: "http://proxy.test:3128", NoProxy: "inside.test"}
	for target, want := range map[spec.Endpoint]string{
		{Host: "a.test", Port: 443}: "http://proxy.test:3128 <nil>", {Host: "a.test", Port: 5432}: "<nil> <nil>",
		{Host: "inside.test", Port: 443}: "<nil> <nil>", {Host: "proxy.test", Port: 3128}: "<nil> " + errOwnProxy.Error(),
	} {
		found, err := r.routeTo(target, address, func() []netip.Addr { return nil })
		if got := fmt.Sprint(found.proxy, err); got != want {
			t.Errorf("%v: got %s", target, got)
		}
	}
}

func TestServiceRecords(t *testing.T) {
	r := relayFor(t, zone{}, "*.db.test:27017")
	for _, test := range []struct {
		name     string
		kind     dnsmessage.Type
		maxBytes int
		want     string
	}{
		{"_mongodb._tcp.DB.test.", dnsmessage.TypeSRV, 512, "shard.db.test."},
		{"a.db.test.", dnsmessage.TypeMX, 512, "mail.db.test."},
		{"a.db.test.", dnsmessage.TypeTXT, 512, "Truncated: true"},
		{"a.db.test.", dnsmessage.TypeTXT, 1024, strings.Repeat("x", 255)},
		{"a.db.test.", dnsmessage.TypeAAAA, 512, "RCodeSuccess"},
		{"other.test.", dnsmessage.TypeTXT, 512, "RCodeNameError"},
	} {
		query, _ := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(test.name), Type: test.kind, Class: dnsmessage.ClassINET}}}).Pack()
		var reply dnsmessage.Message
		if err := reply.Unpack(r.answer(query, test.maxBytes)); err != nil || !strings.Contains(reply.GoString(), test.want) {
			t.Errorf("%s %v gave %v, %#v; want %q", test.name, test.kind, err, &reply, test.want)
		}
	}
}

func TestAnyDatagramGetsAValidReplyOrNone(t *testing.T) {
	r := relayFor(t, zone{}, "db.test:1")
	rapid.Check(t, func(t *rapid.T) {
		header := []byte{0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0}
		if reply := r.answer(append(header, rapid.SliceOf(rapid.ByteMax(9)).Draw(t, "question")...),
			plainDatagramBytes); reply != nil {
			if err := new(dnsmessage.Message).Unpack(reply); err != nil {
				t.Fatal(err)
			}
		}
	})
}
