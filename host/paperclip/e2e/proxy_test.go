//go:build e2e && linux

package e2e

import (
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
)

// proxy stands between the adapter and Paperclip. It fails one call in ten before its effect, and one in ten after.
type proxy struct {
	mu     sync.Mutex
	random *rand.Rand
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
	preload := fmt.Sprintf(`delete process.env.NODE_OPTIONS; setInterval(() => (process.env.PAPERCLIP_LISTEN_PORT = %d), 50).unref();`,
		listening.Listener.Addr().(*net.TCPAddr).Port)
	s.must(os.WriteFile(s.path("proxy.cjs"), []byte(preload), 0o644))
	s.env = append(s.env, "PAPERCLIP_API_URL="+listening.URL, "NODE_OPTIONS=--require "+s.path("proxy.cjs"))
}
