// Package broker lets a sandboxed command use a key that it never holds. The command sends a stand-in. The broker ends
// its connections to the key's origins, puts the key in on the way out, and takes it out of whatever comes back.
package broker

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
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

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/filter"
)

// Key is one secret.
type Key struct {
	Value, StandIn string
	Origins        []endpoint.Origin
}

// Spec is a run's keys. A nil one has none.
type Spec struct {
	Keys []Key
	// Identity is what the command is shown in place of the origins' certificates.
	Identity Identity
	// Roots are the certificates that vouch for the real servers, as PEM.
	Roots []byte
}

// Values returns the real keys.
func (s *Spec) Values() (values []string) {
	if s != nil {
		for _, key := range s.Keys {
			values = append(values, key.Value)
		}
	}
	return values
}

// Origins returns those of all keys.
func (s *Spec) Origins() (origins []endpoint.Origin) {
	if s != nil {
		for _, key := range s.Keys {
			origins = append(origins, key.Origins...)
		}
	}
	return origins
}

// Broker serves one run.
type Broker struct {
	spec   *Spec
	echoes echoes
	roots  func() *x509.CertPool
}

// New takes a spec that is not nil.
func New(spec *Spec) *Broker {
	return &Broker{spec: spec, echoes: echoesOf(spec.Keys), roots: sync.OnceValue(func() *x509.CertPool {
		pool := x509.NewCertPool()
		pool.AppendCertsFromPEM(spec.Roots)
		return pool
	})}
}

// Way leads to an origin.
type Way struct {
	Dial func(context.Context) (net.Conn, error)
	// Failed is told why a request got no answer.
	Failed func(error)
}

// Serve answers a listener's connections until it fails. Every request goes to the origin, whatever host it names.
func (b *Broker) Serve(ctx context.Context, listener net.Listener, origin endpoint.Origin, way Way) {
	transport := &http.Transport{
		DialContext:     func(ctx context.Context, _, _ string) (net.Conn, error) { return way.Dial(ctx) },
		TLSClientConfig: &tls.Config{RootCAs: b.roots()}, ForceAttemptHTTP2: true,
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
	server.TLSConfig = &tls.Config{GetCertificate: b.spec.Identity.certificate}
	_ = server.ServeTLS(listener, "", "")
}

func (b *Broker) rewrite(p *httputil.ProxyRequest, origin endpoint.Origin) {
	to := origin.URL()
	to.Path, to.RawPath, to.RawQuery = p.In.URL.Path, p.In.URL.RawPath, p.In.URL.RawQuery
	p.Out.URL, p.Out.Host = to, to.Host
	// An echo must stay readable. The transport asks for gzip by itself, and unpacks it.
	p.Out.Header.Del("Accept-Encoding")
	p.Out.Header.Del("Sec-WebSocket-Extensions")
	if !strings.EqualFold(p.Out.Header.Get("Upgrade"), "websocket") {
		p.Out.Header.Del("Upgrade")
		p.Out.Header.Del("Connection")
	}
	for _, key := range b.spec.Keys {
		if !slices.ContainsFunc(key.Origins, origin.Is) {
			continue
		}
		to.RawQuery = strings.ReplaceAll(to.RawQuery, key.StandIn, url.QueryEscape(key.Value))
		for _, values := range p.Out.Header {
			for i, value := range values {
				values[i] = key.into(value)
			}
		}
	}
}

// into puts the key in a header's value.
func (k Key) into(value string) string {
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		if pair, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.Contains(string(pair), k.StandIn) {
			return scheme + " " + base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(string(pair), k.StandIn, k.Value)))
		}
	}
	return strings.ReplaceAll(value, k.StandIn, k.Value)
}

func (b *Broker) hideInBody(response *http.Response) error {
	if conn, isUpgraded := response.Body.(io.ReadWriteCloser); isUpgraded && response.StatusCode == http.StatusSwitchingProtocols {
		b.echoes.header(response.Header)
		response.Body = newWebSocket(conn, b.echoes)
		return nil
	}
	if encoding := response.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" && response.ContentLength != 0 && response.Request.Method != http.MethodHead {
		return fmt.Errorf("its answer is packed as %.20q, in which an echo of the key could not be found", encoding)
	}
	response.Body = filter.Body(response.Body, (&stream{echoes: b.echoes}).next)
	return nil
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
