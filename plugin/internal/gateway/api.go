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
	"sync/atomic"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/semaphore"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

const (
	maxBodyBytes, maxHeaderBytes = 10 << 20, 32 << 10
	// A run may have so many calls under way. Their bodies wait until they fit in maxHeldBytes together.
	maxCalls, maxHeldBytes = 256, 16 << 20
	// A client has sendTimeout for a request, or uploadTimeout if its body is passed on as it comes.
	sendTimeout, uploadTimeout = time.Minute, 30 * time.Minute
)

// passedHeaders leave out cookies, and all else by which a request could name another actor or method.
var passedHeaders = []string{
	"Accept", "Content-Type", "Range", "If-None-Match", "Prefer", "Idempotency-Key", "Last-Event-Id", "User-Agent",
	"Mcp-Session-Id", "Mcp-Protocol-Version",
}

// admitted is a pass in use.
type admitted struct {
	spec.APIAccess
	ctx context.Context
	// masker keeps an answer from showing a real token.
	masker           *mask.Masker
	calls, heldBytes *semaphore.Weighted
	// own is what counts of the run's task, once that has been read.
	own atomic.Pointer[gjson.Result]
}

// API stands between confined commands and Paperclip's API, for all the runs of a plugin. A command holds only
// stand-ins for its run's tokens, which are honoured here while the run lasts. The zero value is ready.
type API struct {
	mu        sync.Mutex
	server    *http.Server
	port      uint16
	transport *http.Transport
	writes    limitedTransport
	byStandIn sync.Map
	// sendTimeout is set only by a test.
	sendTimeout time.Duration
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
	g.writes = limitedTransport{next: g.transport, slots: semaphore.NewWeighted(maxWritesAtOnce)}
	g.server = &http.Server{
		Handler:        g,
		ReadTimeout:    cmp.Or(g.sendTimeout, sendTimeout),
		MaxHeaderBytes: maxHeaderBytes,
		IdleTimeout:    time.Minute,
		ErrorLog:       log.New(io.Discard, "", 0),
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
	run := &admitted{
		APIAccess: pass, ctx: ctx, masker: mask.New(slices.Collect(maps.Values(pass.Tokens))...).Declared(),
		calls: semaphore.NewWeighted(maxCalls), heldBytes: semaphore.NewWeighted(maxHeldBytes),
	}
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
	if !run.calls.TryAcquire(1) {
		w.Header().Set("Connection", "close")
		refuse(w, http.StatusTooManyRequests, "A confined command may have %d calls under way.", maxCalls)
		return
	}
	defer run.calls.Release(1)
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(run.ctx, cancel)()
	r = r.WithContext(ctx)
	if r.ContentLength != 0 && (run.IsFull || isUpload(r)) {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(uploadTimeout))
	}
	if !run.IsFull {
		release, err := g.judge(run, r)
		defer release()
		if err != nil {
			refuse(w, http.StatusForbidden,
				`A confined command may not make this request: %v. "apiAccess": "full" in the agent's config would let it.`, err)
			return
		}
	}
	proxy := httputil.ReverseProxy{
		Transport: g.transport, ModifyResponse: run.filterAnswer, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) { run.rewrite(p, run.Tokens[strings.TrimSpace(standIn)]) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refuse(w, http.StatusBadGateway, "Paperclip did not answer: %v.", err)
		},
	}
	if !run.IsFull && isTaskWrite(r) { // With full access the body has not been read, and may come slowly.
		proxy.Transport = g.writes
	}
	proxy.ServeHTTP(w, r)
}

// judge leaves the request with a body that Paperclip can read only as it was judged. Call release in any case, when
// that body has been sent.
func (g *API) judge(run *admitted, r *http.Request) (release func(), err error) {
	release = func() {}
	path, _, _ := strings.Cut(r.RequestURI, "?")
	route, ids, err := findRoute(r.Method, path)
	c := call{admitted: run, tasks: map[string]gjson.Result{}}
	if err == nil && r.ContentLength != 0 && !isUpload(r) {
		if c.body, release, err = run.holdBody(r); err == nil {
			err = judgeBody(path, c.body)
		}
	}
	if err != nil || route.judge == nil {
		return release, err
	}
	c.get = func(path string) (gjson.Result, error) { return g.lookUp(r.Context(), run, path) }
	return release, route.judge(&c, ids)
}

func isUpload(r *http.Request) bool {
	return r.Method == http.MethodPost &&
		strings.HasSuffix(strings.ToLower(strings.TrimSuffix(r.URL.Path, "/")), "/attachments") &&
		strings.HasPrefix(strings.ToLower(r.Header.Get("Content-Type")), "multipart/form-data")
}

var errBadBody = errors.New("its body is not JSON in UTF-8, of at most 10 MiB")

// holdBody reads a body into the run's share of memory.
func (a *admitted) holdBody(r *http.Request) (body gjson.Result, release func(), err error) {
	reserved := r.ContentLength
	if reserved > maxBodyBytes {
		return body, func() {}, errBadBody
	} else if reserved < 0 {
		reserved = maxBodyBytes
	}
	if err := a.heldBytes.Acquire(r.Context(), reserved); err != nil {
		return body, func() {}, err
	}
	var buffer bytes.Buffer
	buffer.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
	_, err = buffer.ReadFrom(io.LimitReader(r.Body, maxBodyBytes+1))
	data := buffer.Bytes()
	held := min(int64(len(data)), reserved)
	a.heldBytes.Release(reserved - held)
	if err == nil && len(data) > 0 && (len(data) > maxBodyBytes || !utf8.Valid(data) || !json.Valid(data)) {
		err = errBadBody
	}
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(data)), int64(len(data)), nil
	r.Header.Set("Content-Type", "application/json")
	// ParseBytes would copy it. Nothing writes to it again.
	return gjson.Parse(unsafe.String(unsafe.SliceData(data), len(data))), func() { a.heldBytes.Release(held) }, err
}

// lookUp reads from Paperclip with the run's own token.
func (g *API) lookUp(ctx context.Context, run *admitted, path string) (gjson.Result, error) {
	unknown := func(cause any) (gjson.Result, error) {
		return gjson.Result{}, fmt.Errorf("the gateway could not read %.200s to judge it (%v)", path, cause)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, run.API.String()+"/api"+path, nil)
	if err != nil {
		return unknown(err)
	}
	request.Header.Set("Authorization", "Bearer "+run.AuthToken)
	response, err := g.transport.RoundTrip(request)
	if err != nil {
		return unknown(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if response.StatusCode != http.StatusOK || err != nil || !json.Valid(data) {
		return unknown(cmp.Or(err, errors.New("Paperclip answered "+response.Status+", with no usable JSON")))
	}
	return gjson.ParseBytes(data), nil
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
