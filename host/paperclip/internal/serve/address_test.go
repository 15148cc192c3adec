package serve

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// site answers the paths that have the prefix as Paperclip would, and all others with a sign-in page.
func site(t *testing.T, prefix string) (origin, port string, tokens *atomic.Int32) {
	tokens = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			tokens.Add(1)
		}
		switch isPaperclips := strings.HasPrefix(r.URL.Path, prefix); {
		case isPaperclips && strings.HasSuffix(r.URL.Path, "/activity"):
			http.Error(w, `{"error":"Issue not found"}`, http.StatusNotFound)
		case isPaperclips:
			fmt.Fprint(w, `{"id":"1"}`)
		default:
			fmt.Fprint(w, "<html>Sign in</html>")
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, server.URL[strings.LastIndex(server.URL, ":")+1:], tokens
}

func TestCommandKeepsThePublicURLOnlyIfACallThroughItWorks(t *testing.T) {
	listening, port, _ := site(t, "/api")
	for prefix, works := range map[string]bool{"/api": true, "/api/health": false, "/none": false} {
		public, _, tokens := site(t, prefix)
		var got shared.Request
		p := newPeer(t.Context(), t, func(_ context.Context, req shared.Request, _ shared.Sink) shared.Result {
			got = req
			return shared.Result{}
		})
		p.send("execute", 1, fmt.Sprintf(`{"authToken":"made-up","runtimeTools":{"mcpEndpoint":"%s/api/mcp"},`+
			`"env":{"PAPERCLIP_API_URL":%[1]q,"PAPERCLIP_LISTEN_HOST":"127.0.0.1","PAPERCLIP_LISTEN_PORT":%q}}`, public, port))
		p.expect("result")
		want := map[bool]string{true: public, false: listening}[works]
		if got.APIURL != listening || cmp.Or(got.RunEnv["PAPERCLIP_API_URL"], got.APIURL) != want ||
			got.RunEnv["PAPERCLIP_RUNTIME_TOOLS_MCP_URL"] != want+"/api/mcp" {
			t.Errorf("where %s works, the run has %s and %v", prefix, got.APIURL, got.RunEnv)
		}
		if prefix == "/none" && tokens.Load() > 0 {
			t.Error("the token went to the sign-in page")
		}
	}
}

func TestEnvironmentTestCallsPaperclip(t *testing.T) {
	for prefix, want := range map[string]shared.Level{"/api": shared.LevelInfo, "/api/health": shared.LevelError} {
		origin, _, _ := site(t, prefix)
		checks := addresses{listening: origin, public: origin}.test(t.Context())
		if checks[0].Level != want ||
			want == shared.LevelError && !strings.Contains(checks[0].Message, "not Paperclip's JSON") {
			t.Errorf("where %s works, the test gives %v", prefix, checks)
		}
	}
}
