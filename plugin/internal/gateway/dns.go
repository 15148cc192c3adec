package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/netutil"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const (
	maxQueryBytes = 1232
	// plainDatagramBytes is the most that every client takes over UDP.
	plainDatagramBytes = 512
	maxLookups         = 64
	timeToLive         = 30
)

// ServeNames takes over the resolver's sockets in the namespace.
func (r *Relay) ServeNames(datagrams *net.UDPConn, streams net.Listener) {
	r.serve(datagrams, func() {
		for {
			query, destination := make([]byte, maxQueryBytes), make([]byte, 64)
			n, destinationLen, _, client, err := datagrams.ReadMsgUDPAddrPort(query, destination)
			if errors.Is(err, net.ErrClosed) {
				return
			}
			// It answers as whichever server was asked, because the machine's resolv.conf can come into view.
			r.answerDatagram(query[:n], func(reply []byte) {
				_, _, _ = datagrams.WriteMsgUDPAddrPort(reply, destination[:destinationLen], client)
			})
		}
	})
	r.serve(streams, func() {
		limited := netutil.LimitListener(streams, maxLookups)
		defer context.AfterFunc(r.ctx, func() { _ = limited.Close() })()
		for client, err := limited.Accept(); err == nil; client, err = limited.Accept() {
			r.serve(client, func() { r.answerStream(client) })
		}
	})
}

// answerDatagram waits only while too many lookups are under way.
func (r *Relay) answerDatagram(query []byte, send func(reply []byte)) {
	r.lookups <- struct{}{}
	r.serving.Go(func() {
		defer func() { <-r.lookups }()
		if reply := r.answer(query, plainDatagramBytes); reply != nil {
			send(reply)
		}
	})
}

func (r *Relay) answerStream(client io.ReadWriter) {
	for {
		var size uint16
		if binary.Read(client, binary.BigEndian, &size) != nil {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(client, query); err != nil {
			return
		}
		reply := r.answer(query, math.MaxUint16)
		if _, err := client.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// answer returns nil for what is no query.
func (r *Relay) answer(query []byte, maxBytes int) []byte {
	var parser dnsmessage.Parser
	header, headerErr := parser.Start(query)
	question, err := parser.Question()
	if headerErr != nil || err != nil || header.Response {
		return nil
	}
	reply := dnsmessage.Message{
		Header: dnsmessage.Header{
			ID:                 header.ID,
			Response:           true,
			RecursionDesired:   header.RecursionDesired,
			RecursionAvailable: true,
		},
		Questions: []dnsmessage.Question{question},
	}
	records, err := r.records(spec.CanonicalHost(question.Name.String()), question.Type)
	for _, body := range records {
		reply.Answers = append(reply.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: timeToLive}, Body: body,
		})
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		reply.RCode = dnsmessage.RCodeNameError
	} else if err != nil {
		reply.RCode = dnsmessage.RCodeServerFailure
	}
	packed, _ := reply.Pack()
	if len(packed) > maxBytes {
		reply.Answers, reply.Truncated = nil, true
		packed, _ = reply.Pack()
	}
	return packed
}

var errUnknownName = &net.DNSError{Err: "not allowed", IsNotFound: true}

// records lets no query out for a name that is not allowed, because a name can carry data.
func (r *Relay) records(name string, kind dnsmessage.Type) ([]dnsmessage.ResourceBody, error) {
	if !spec.IsHostName(name) || strings.HasSuffix(name, ".arpa") && kind == dnsmessage.TypePTR {
		return nil, errUnknownName
	}
	if name == "localhost" && kind == dnsmessage.TypeA {
		return []dnsmessage.ResourceBody{&dnsmessage.AResource{A: spec.ResolverAddress.Addr().As4()}}, nil
	}
	if name != "localhost" && !r.isOrigin(name) &&
		!slices.ContainsFunc(r.Allowed, func(e spec.Endpoint) bool { return e.Matches(name) }) &&
		name != r.API.Host {
		r.note(&r.notes.Refused, name)
		return nil, errUnknownName
	}
	if kind != dnsmessage.TypeA {
		return r.serviceRecords(name, kind)
	}
	var addresses []netip.Addr
	if !r.isOrigin(name) && r.proxyFor(spec.Endpoint{Host: name, Port: httpsPort}, false) == nil &&
		r.proxyFor(spec.Endpoint{Host: name, Port: httpPort}, false) == nil {
		var err error
		if addresses, err = r.resolver.LookupNetIP(r.ctx, "ip", name); err != nil {
			r.noteFailure(name, err)
			return nil, err
		}
	}
	var records []dnsmessage.ResourceBody
	for _, address := range r.names.learn(name, addresses) {
		records = append(records, &dnsmessage.AResource{A: address.As4()})
	}
	if records == nil {
		return nil, errors.New("too many names")
	}
	return records, nil
}

// serviceRecords passes on the records by which clients find a server, as MongoDB's do.
func (r *Relay) serviceRecords(name string, kind dnsmessage.Type) (records []dnsmessage.ResourceBody, err error) {
	wireName := func(text string) dnsmessage.Name {
		parsed, _ := dnsmessage.NewName(text) // It came from a DNS message.
		return parsed
	}
	switch kind {
	case dnsmessage.TypeSRV:
		var found []*net.SRV
		_, found, err = r.resolver.LookupSRV(r.ctx, "", "", name)
		for _, s := range found {
			records = append(records,
				&dnsmessage.SRVResource{Priority: s.Priority, Weight: s.Weight, Port: s.Port, Target: wireName(s.Target)})
		}
	case dnsmessage.TypeMX:
		var found []*net.MX
		found, err = r.resolver.LookupMX(r.ctx, name)
		for _, mx := range found {
			records = append(records, &dnsmessage.MXResource{Pref: mx.Pref, MX: wireName(mx.Host)})
		}
	case dnsmessage.TypeTXT:
		var found []string
		found, err = r.resolver.LookupTXT(r.ctx, name)
		for _, text := range found {
			record := &dnsmessage.TXTResource{}
			for part := range slices.Chunk([]byte(text), math.MaxUint8) {
				record.TXT = append(record.TXT, string(part))
			}
			records = append(records, record)
		}
	default:
	}
	return records, err
}
