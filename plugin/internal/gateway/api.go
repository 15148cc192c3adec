package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

const maxBodyBytes = 10 << 20

// passedHeaders leave out cookies, and all else by which a request could name another actor or method.
var passedHeaders = []string{
	"Accept",
	"Content-Type",
	"Range",
	"If-None-Match",
	"Prefer",
	"Idempotency-Key",
	"Last-Event-Id",
	"User-Agent",
	"Mcp-Session-Id",
	"Mcp-Protocol-Version",
}

// admitted is a pass in use.
type admitted struct {
	spec.APIAccess
	ctx context.Context
	// masker keeps an answer from showing a real token.
	masker *mask.Masker
}

// API stands between confined commands and Paperclip's API, for all the runs of a plugin. A command holds only
// stand-ins for its run's tokens, which are honoured here while the run lasts. The zero value is ready.
type API struct {
	mu        sync.Mutex
	server    *http.Server
	port      uint16
	transport *http.Transport
	byStandIn sync.Map
}

// Port returns where it listens on 127.0.0.1, or 0 before Listen.
func (g *API) Port() uint16 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.port
}

// Listen does nothing if the gateway listens already.
func (g *API) Listen() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.server != nil {
		return nil
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	g.port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
	g.transport = &http.Transport{Proxy: proxyForOtherMachines, DisableCompression: true, IdleConnTimeout: 2 * time.Second}
	g.server = &http.Server{
		Handler:           g,
		ReadHeaderTimeout: time.Minute,
		IdleTimeout:       time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0),
	}
	go func(server *http.Server) { _ = server.Serve(listener) }(g.server)
	return nil
}

func proxyForOtherMachines(r *http.Request) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(r)
	if proxy != nil && spec.NamesThisMachine(r.URL.Hostname()) {
		return nil, nil
	}
	return proxy, err
}

// Close ends all connections.
func (g *API) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.server != nil {
		_ = g.server.Close()
		g.transport.CloseIdleConnections()
	}
}

// Admit honours a pass until revoke is called.
func (g *API) Admit(pass spec.APIAccess) (revoke func()) {
	ctx, cancel := context.WithCancel(context.Background())
	run := &admitted{pass, ctx, mask.New(slices.Collect(maps.Values(pass.Tokens))...).Declared()}
	for standIn := range pass.Tokens {
		g.byStandIn.Store(standIn, run)
	}
	return func() {
		for standIn := range pass.Tokens {
			g.byStandIn.Delete(standIn)
		}
		cancel()
	}
}

func refuse(w http.ResponseWriter, status int, format string, args ...any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": fmt.Sprintf(format, args...)})
}

func (g *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	scheme, standIn, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	found, _ := g.byStandIn.Load(strings.TrimSpace(standIn))
	run, isKnown := found.(*admitted)
	if !isKnown || !strings.EqualFold(scheme, "Bearer") {
		refuse(w, http.StatusUnauthorized, `A confined command must send "Authorization: Bearer $PAPERCLIP_API_KEY".`)
		return
	}
	if !run.IsFull {
		if err := judge(r); err != nil {
			refuse(w, http.StatusForbidden,
				`A confined command may not make this request: %v. "apiAccess": "full" in the agent's config would let it.`, err)
			return
		}
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(run.ctx, cancel)()
	proxy := httputil.ReverseProxy{
		Transport: g.transport, ModifyResponse: run.hideTokens, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) { run.rewrite(p, run.Tokens[strings.TrimSpace(standIn)]) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refuse(w, http.StatusBadGateway, "Paperclip did not answer: %v.", err)
		},
	}
	proxy.ServeHTTP(w, r.WithContext(ctx))
}

// judge leaves the request with a body that Paperclip can read only as it was judged.
func judge(r *http.Request) error {
	path, _, _ := strings.Cut(r.RequestURI, "?")
	if err := judgeRoute(r.Method, path); err != nil {
		return err
	}
	if isUpload(r) && strings.HasPrefix(strings.ToLower(r.Header.Get("Content-Type")), "multipart/form-data") {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1))
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	switch {
	case err != nil, len(body) == 0:
		return err
	case len(body) > maxBodyBytes || !utf8.Valid(body) || !json.Valid(body):
		return errors.New("its body is not JSON in UTF-8, of at most 10 MiB")
	}
	r.Header.Set("Content-Type", "application/json")
	return judgeBody(path, gjson.ParseBytes(body))
}

func (a *admitted) rewrite(p *httputil.ProxyRequest, token string) {
	p.SetURL(a.API)
	if a.IsFull {
		p.Out.Header.Del("Accept-Encoding")
	} else {
		p.Out.Header = http.Header{}
		for _, name := range passedHeaders {
			if values := p.In.Header[name]; values != nil {
				p.Out.Header[name] = values[:1]
			}
		}
	}
	p.Out.Header.Set("Authorization", "Bearer "+token)
	if p.In.Header.Get("X-Paperclip-Run-Id") != "" {
		p.Out.Header.Set("X-Paperclip-Run-Id", cmp.Or(a.RunID, p.In.Header.Get("X-Paperclip-Run-Id")))
	}
}

// hideTokens covers the answers that describe a run. A file's content passes as it is.
func (a *admitted) hideTokens(response *http.Response) error {
	if strings.Contains(response.Header.Get("Content-Type"), "json") && response.Header.Get("Content-Disposition") == "" &&
		response.Request.Method != http.MethodHead {
		stream := a.masker.Stream()
		response.Body = filterBody(response.Body, func(piece []byte, isLast bool) []byte {
			masked := bytes.Clone(stream.Next(piece))
			if isLast {
				masked = append(masked, stream.Flush()...)
			}
			return masked
		})
		response.ContentLength = -1
		response.Header.Del("Content-Length")
	}
	return nil
}

// filterBody returns what next makes of the pieces of body. What next returns must stay valid until its next call.
func filterBody(body io.ReadCloser, next func(piece []byte, isLast bool) []byte) io.ReadCloser {
	return &filtered{ReadCloser: body, next: next}
}

type filtered struct {
	io.ReadCloser
	next   func(piece []byte, isLast bool) []byte
	unread []byte
	err    error
}

func (b *filtered) Read(p []byte) (n int, err error) {
	for len(b.unread) == 0 && b.err == nil {
		n, b.err = b.ReadCloser.Read(p)
		b.unread = b.next(p[:n], b.err == io.EOF) //nolint:errorlint // A reader returns it bare.
	}
	if len(b.unread) == 0 {
		return 0, b.err
	}
	n = copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}
