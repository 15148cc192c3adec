//go:build e2e && linux

package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/gjson"
)

// proxy stands between the adapter and Paperclip. Of the calls for a company in faulty, it fails one in ten before its
// effect, and one in ten after.
type proxy struct {
	mu     sync.Mutex
	random *rand.Rand
	faulty sync.Map
	// holds has, by task, what to do before its first upload goes through.
	holds sync.Map
	// onCall, unless nil, sees each call first.
	onCall atomic.Pointer[func(*http.Request)]
}

func (p *proxy) install(s server) {
	target, err := url.Parse(s.url)
	s.must(err)
	pass := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(target) },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path := strings.Split(r.URL.Path, "/"); r.Method == http.MethodPost && path[len(path)-1] == "attachments" {
			if hold, found := p.holds.LoadAndDelete(path[len(path)-2]); found {
				hold.(func(*http.Request))(r)
			}
		}
		if watch := p.onCall.Load(); watch != nil {
			(*watch)(r)
		}
		p.mu.Lock()
		lot := p.random.IntN(20)
		p.mu.Unlock()
		if _, isFaulty := p.faulty.Load(companyOf(r)); !isFaulty {
			lot = -1
		}
		switch lot {
		case 0:
			w.WriteHeader(http.StatusTooManyRequests)
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2, 3:
			pass.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusBadGateway)
		default:
			pass.ServeHTTP(w, r)
		}
	}))
	s.Cleanup(listening.Close)
	// The adapter calls the port that the server says it listens on, so the server is made to say the proxy's.
	preload := fmt.Sprintf(
		`delete process.env.NODE_OPTIONS; setInterval(() => (process.env.PAPERCLIP_LISTEN_PORT = %d), 50).unref();`,
		listening.Listener.Addr().(*net.TCPAddr).Port)
	s.must(os.WriteFile(s.path("proxy.cjs"), []byte(preload), 0o644))
	s.env = append(s.env, "NODE_OPTIONS=--require "+s.path("proxy.cjs"))
}

func newProxy(seed uint64) *proxy { return &proxy{random: rand.New(rand.NewPCG(seed, 0))} }

// companyOf reads the claim of a run's token.
func companyOf(r *http.Request) string {
	_, rest, _ := strings.Cut(r.Header.Get("Authorization"), ".")
	encoded, _, _ := strings.Cut(rest, ".")
	claims, _ := base64.RawURLEncoding.DecodeString(encoded)
	return gjson.GetBytes(claims, "company_id").Str
}

// failsFor has the proxy fail calls of the server's company.
func (p *proxy) failsFor(s server) server {
	p.faulty.Store(s.company, true)
	return s
}
