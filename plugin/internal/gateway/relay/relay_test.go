package relay

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"pgregory.net/rapid"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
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

func relayFor(t *testing.T, resolver Resolver, entries ...string) *Relay {
	r := &Relay{resolver: resolver, ctx: t.Context()}
	for _, entry := range entries {
		parsed, err := endpoint.Parse(entry)
		if err != nil {
			t.Fatal(err)
		}
		r.allowed = append(r.allowed, parsed)
	}
	return r
}

func TestLocalAddresses(t *testing.T) {
	for text, want := range map[string]bool{
		"127.0.0.1": true, "127.9.9.9": true, "::1": true, "::ffff:127.0.0.1": true, "0.0.0.0": true, "::": true,
		"169.254.1.1": true, "::ffff:169.254.1.1": true, "fe80::1": true,
		"192.0.2.1": false, "10.0.0.1": false, "2001:db8::1": false,
	} {
		if got := isLocal(netip.MustParseAddr(text)); got != want {
			t.Errorf("isLocal(%s) = %v", text, got)
		}
	}
}

func TestDialTriesEachAddress(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.3:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	r := relayFor(t, zone{netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.3")}, fmt.Sprint("*.test:", port), fmt.Sprint("db.test:", port))
	conn := r.dial(r.names.addressOf("db.test"), port)
	if conn == nil {
		t.Fatalf("a name that is listed beside its wildcard was not reached: %+v", r.notes)
	}
	_ = conn.Close()
	if r.dial(r.names.addressOf("other.test"), port) != nil {
		t.Error("a wildcard reached loopback")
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
		if reply := r.answer(append(header, rapid.SliceOf(rapid.ByteMax(9)).Draw(t, "question")...), plainDatagramBytes); reply != nil {
			if err := new(dnsmessage.Message).Unpack(reply); err != nil {
				t.Fatal(err)
			}
		}
	})
}
