package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const (
	proxyTimeout        = 30 * time.Second
	httpPort, httpsPort = 80, 443
)

// proxyFor returns the machine's proxy for a host, or nil. Programs use none for other ports than the web's, so those
// take it only to a name that cannot be resolved here.
func (r *Relay) proxyFor(target spec.Endpoint, isResolved bool) *url.URL {
	scheme := "https"
	switch {
	case r.Proxy.HTTPProxy+r.Proxy.HTTPSProxy == "", isResolved && target.Port != httpPort && target.Port != httpsPort:
		return nil
	case target.Port == httpPort:
		scheme = "http"
	}
	proxy, _ := r.Proxy.ProxyFunc()(&url.URL{Scheme: scheme, Host: target.String()}) // It ignores one that is no URL.
	return proxy
}

func proxyAddress(proxy *url.URL) string {
	return net.JoinHostPort(proxy.Hostname(), spec.PortOf(proxy))
}

// isOwnProxy recognises the way round any list.
func (r *Relay) isOwnProxy(addresses []netip.AddrPort, own func() []netip.Addr) bool {
	if r.Proxy.HTTPProxy+r.Proxy.HTTPSProxy == "" {
		return false
	}
	everywhere := r.Proxy
	everywhere.NoProxy = ""
	for _, scheme := range []string{"http", "https"} {
		proxy, _ := everywhere.ProxyFunc()(&url.URL{Scheme: scheme, Host: "any.invalid"})
		if proxy == nil || !strings.HasSuffix(proxyAddress(proxy), fmt.Sprint(":", addresses[0].Port())) {
			continue
		}
		known, _ := r.resolver.LookupNetIP(r.ctx, "ip", proxy.Hostname())
		for _, address := range addresses {
			if slices.ContainsFunc(known, func(a netip.Addr) bool {
				return a.Unmap() == address.Addr() || spec.IsThisMachine(a, own()) && spec.IsThisMachine(address.Addr(), own())
			}) {
				return true
			}
		}
	}
	return false
}

// throughProxy returns a connection that the command can take for one to the host itself.
func (r *Relay) throughProxy(way route) (*net.TCPConn, error) {
	switch {
	case way.proxy.Scheme != "http" && way.proxy.Scheme != "https":
		return nil,
			fmt.Errorf("the machine's proxy is of the kind %s, and the sandbox can use only http and https", way.proxy.Scheme)
	case way.target.Port == httpPort: // Proxies seldom allow a tunnel there.
		return r.carry(func(inside *net.TCPConn, sent func()) {
			defer sent()
			r.forwardHTTP(inside, way)
		})
	}
	ctx, cancel := context.WithTimeout(r.ctx, proxyTimeout)
	defer cancel()
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", proxyAddress(way.proxy))
	if err != nil {
		return nil, fmt.Errorf("the machine's proxy: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	tunnel := conn
	if way.proxy.Scheme == "https" {
		tunnel = tls.Client(conn, &tls.Config{ServerName: way.proxy.Hostname()})
	}
	if err := openTunnel(tunnel, way); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if tunnel == conn {
		return conn.(*net.TCPConn), nil
	}
	return r.carry(r.joining(tunnel))
}

func openTunnel(conn net.Conn, way route) error {
	request := &http.Request{
		Method: http.MethodConnect,
		URL:    &url.URL{Opaque: way.target.String()},
		Host:   way.target.String(),
		Header: http.Header{},
	}
	if user := way.proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization",
			"Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	err := request.Write(conn)
	// A byte at a time, because what follows the answer is the command's to read.
	const maxHeadBytes = 16 << 10
	var head []byte
	for next := []byte{0}; err == nil && !bytes.HasSuffix(head, []byte("\r\n\r\n")) && len(head) < maxHeadBytes; head = append(head, next[0]) {
		_, err = io.ReadFull(conn, next)
	}
	if err != nil {
		return fmt.Errorf("the machine's proxy: %w", err)
	}
	answer, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), request) //nolint:bodyclose // It has none.
	if err == nil && answer.StatusCode/100 != 2 {
		err = fmt.Errorf("the machine's proxy answered %s", answer.Status)
	}
	return err
}

// forwardHTTP sends a connection's requests to the proxy, each for the allowed host whatever it says itself.
func (r *Relay) forwardHTTP(inside net.Conn, way route) {
	transport := &http.Transport{Proxy: http.ProxyURL(way.proxy), DisableCompression: true}
	defer transport.CloseIdleConnections()
	quiet, host := log.New(io.Discard, "", 0), strings.TrimSuffix(way.target.String(), ":80")
	forward := &httputil.ReverseProxy{
		Transport: transport, ErrorLog: quiet, FlushInterval: -1,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL, p.Out.Host = &url.URL{
				Scheme:   "http",
				Host:     host,
				Path:     p.In.URL.Path,
				RawPath:  p.In.URL.RawPath,
				RawQuery: p.In.URL.RawQuery,
			}, host
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			r.noteFailure(way.target.String(), fmt.Errorf("the machine's proxy: %w", err))
			w.WriteHeader(http.StatusBadGateway)
		},
	}
	listener := newOneConnection(inside)
	_ = (&http.Server{Handler: forward, ErrorLog: quiet, BaseContext: func(net.Listener) context.Context { return r.ctx }}).Serve(
		listener,
	)
}

// oneConnection is a listener that has itself to give, and ends when that is closed.
type oneConnection struct {
	net.Conn
	closed  chan struct{}
	closing sync.Once
	isTaken bool
}

func newOneConnection(conn net.Conn) *oneConnection {
	return &oneConnection{Conn: conn, closed: make(chan struct{})}
}

func (c *oneConnection) Accept() (net.Conn, error) {
	if c.isTaken {
		<-c.closed
		return nil, net.ErrClosed
	}
	c.isTaken = true
	return c, nil
}

func (c *oneConnection) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

func (c *oneConnection) Addr() net.Addr { return c.LocalAddr() }
