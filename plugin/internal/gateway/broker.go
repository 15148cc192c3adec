package gateway

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// The broker lets a sandboxed command use a key that it never holds. The command sends a stand-in. The broker ends
// its connections to the key's origins, puts the key in on the way out, and takes it out of whatever comes back.

// broker serves one run.
type broker struct {
	keys *spec.Keyring
	// echoes are the spellings of the keys, and standIns those of their stand-ins.
	echoes, standIns echoes
	roots            func() *x509.CertPool
	// sawStandInInBody is true once a request's body has had one.
	sawStandInInBody atomic.Bool
}

// newBroker takes a keys that is not nil.
func newBroker(keys *spec.Keyring) *broker {
	var standIns []spec.Key
	for _, key := range keys.Keys {
		standIns = append(standIns, spec.Key{Value: key.StandIn})
	}
	return &broker{
		keys:     keys,
		echoes:   echoesOf(keys.Keys),
		standIns: echoesOf(standIns),
		roots: sync.OnceValue(func() *x509.CertPool {
			pool := x509.NewCertPool()
			pool.AppendCertsFromPEM(keys.Roots)
			return pool
		}),
	}
}

// upstream leads to an origin.
type upstream struct {
	Dial func(context.Context) (net.Conn, error)
	// Failed is told why a request got no answer.
	Failed func(error)
}

// Serve answers a listener's connections until it fails. Every request goes to the origin, whatever host it names.
func (b *broker) Serve(ctx context.Context, listener net.Listener, origin spec.Origin, way upstream) {
	transport := &http.Transport{
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return way.Dial(ctx) },
		TLSClientConfig: &tls.Config{RootCAs: b.roots()}, ForceAttemptHTTP2: true, DisableCompression: true,
	}
	defer transport.CloseIdleConnections()
	quiet := log.New(io.Discard, "", 0)
	proxy := &httputil.ReverseProxy{
		Transport: transport, ErrorLog: quiet, FlushInterval: -1, BufferPool: buffers{}, ModifyResponse: b.hideInBody,
		Rewrite: func(p *httputil.ProxyRequest) { b.rewrite(p, origin) },
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			cause := b.echoes.text(err.Error())
			if r.Context().Err() == nil {
				way.Failed(errors.New(cause))
			}
			http.Error(w, fmt.Sprintf("The sandbox could not reach %v: %s.", origin, cause), http.StatusBadGateway)
		},
	}
	server := &http.Server{
		ErrorLog: quiet, BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 is anyway.
			defer b.echoes.header(w.Header())                    // By then it has the trailers.
			proxy.ServeHTTP(hidingWriter{w, b.echoes}, r)
		}),
	}
	if !origin.IsTLS {
		_ = server.Serve(listener)
		return
	}
	server.TLSConfig = &tls.Config{GetCertificate: b.certificate}
	_ = server.ServeTLS(listener, "", "")
}

func (b *broker) rewrite(p *httputil.ProxyRequest, origin spec.Origin) {
	to := origin.URL()
	to.Path, to.RawPath, to.RawQuery = p.In.URL.Path, p.In.URL.RawPath, p.In.URL.RawQuery
	p.Out.URL, p.Out.Host = to, to.Host
	// An echo must stay readable.
	p.Out.Header.Set("Accept-Encoding", "identity")
	if httpguts.HeaderValuesContainsToken(p.In.Header["Accept-Encoding"], "gzip") {
		p.Out.Header.Set("Accept-Encoding", "gzip")
	}
	p.Out = widenRange(p.Out, b.echoes.longest())
	if p.Out.Body != nil {
		sent := stream{echoes: b.standIns}
		p.Out.Body = filterBody(p.Out.Body, func(piece []byte, isLast bool) []byte {
			if sent.next(piece, isLast); sent.hasFound {
				b.sawStandInInBody.Store(true)
			}
			return piece
		})
	}
	p.Out.Header.Del("Sec-WebSocket-Extensions")
	if !strings.EqualFold(p.Out.Header.Get("Upgrade"), "websocket") {
		p.Out.Header.Del("Upgrade")
		p.Out.Header.Del("Connection")
	}
	for _, key := range b.keys.Keys {
		if !slices.ContainsFunc(key.Origins, origin.Is) {
			continue
		}
		inURL := func(text, value string) string {
			return strings.NewReplacer(key.StandIn, value, url.QueryEscape(key.StandIn), value).Replace(text)
		}
		to.RawPath, to.RawQuery = inURL(to.EscapedPath(), url.PathEscape(key.Value)), inURL(to.RawQuery,
			url.QueryEscape(key.Value))
		to.Path, _ = url.PathUnescape(to.RawPath) // It has just been escaped.
		for _, values := range p.Out.Header {
			for i, value := range values {
				values[i] = withKey(key, value)
			}
		}
	}
}

// withKey puts the key in a header's value.
func withKey(k spec.Key, value string) string {
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		if pair, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.Contains(string(pair), k.StandIn) {
			return scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(pair), k.StandIn, k.Value)))
		}
	}
	return strings.ReplaceAll(value, k.StandIn, k.Value)
}

func (b *broker) hideInBody(response *http.Response) error {
	if conn, isUpgraded := response.Body.(io.ReadWriteCloser); isUpgraded &&
		response.StatusCode == http.StatusSwitchingProtocols {
		b.echoes.header(response.Header)
		response.Body = newWebSocket(conn, b.echoes)
		return nil
	}
	encoding := strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ","))
	switch isPart := response.StatusCode == http.StatusPartialContent; {
	case response.ContentLength == 0 || response.Request.Method == http.MethodHead ||
		response.StatusCode == http.StatusNotModified:
		return nil
	case encoding == "" || encoding == "identity":
		response.Body = filterBody(response.Body, (&stream{echoes: b.echoes}).next)
		return narrowRange(response, b.echoes.longest())
	case encoding == "gzip" && (!isPart || isWhole(response)):
		return hideInGzip(response, b.echoes)
	default:
		return fmt.Errorf("its answer is packed as %.20q%s, in which an echo of the key could not be found", encoding,
			map[bool]string{true: " and is only a part"}[isPart])
	}
}

// hidingWriter covers the headers of every answer, interim ones too.
type hidingWriter struct {
	http.ResponseWriter
	echoes echoes
}

func (w hidingWriter) WriteHeader(status int) {
	w.echoes.header(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (w hidingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

const bufferBytes = 32 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferBytes]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferBytes]byte)(b)) }

// NewCertificate also returns the authority that the command is to trust, as PEM. That has signed nothing else, and its
// own key is gone when this returns.
func NewCertificate(origins []spec.Origin) (identity spec.Certificate, authority []byte, err error) {
	rootKey, rootErr := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err = errors.Join(rootErr, err); err != nil {
		return spec.Certificate{}, nil, err
	}
	from, until := time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Sandbox of one run " + rand.Text()[:8]}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, SubjectKeyId: []byte(rand.Text()[:20]),
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Sandbox gateway"}, NotBefore: from, NotAfter: until,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, origin := range origins {
		if address := net.ParseIP(origin.Host); address != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, address)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, origin.Host)
		}
	}
	signed, rootErr := x509.CreateCertificate(rand.Reader, root, root, rootKey.Public(), rootKey)
	certificate, leafErr := x509.CreateCertificate(rand.Reader, leaf, root, key.Public(), rootKey)
	encodedKey, err := x509.MarshalECPrivateKey(key)
	return spec.Certificate{DER: certificate, Key: encodedKey},
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), errors.Join(rootErr, leafErr, err)
}

func (b *broker) certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	i := b.keys.Certificate
	key, err := x509.ParseECPrivateKey(i.Key)
	return &tls.Certificate{Certificate: [][]byte{i.DER}, PrivateKey: key}, err
}
