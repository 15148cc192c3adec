package gateway

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const standIn, realToken = "stand-in", "the-real-token-of-the-run"

// open returns a way to call a gateway whose Paperclip answers with what it was sent.
const me, other = "aaaaaaaa-0000-4000-8000-000000000001", "aaaaaaaa-0000-4000-8000-000000000002"

// known is what the test's Paperclip has. The run's own task is i.
var known = map[string]string{
	"/api/issues/i":       `{"id":"i","projectId":"p","workMode":"planning","executionPolicy":{"mode":"normal","stages":[{"type":"approval"}]}}`,
	"/api/issues/ABC-1":   `{"id":"i","projectId":"p"}`,
	"/api/issues/sibling": `{"id":"sibling","projectId":"p"}`,
	"/api/issues/far":     `{"id":"far","projectId":"q"}`,
	"/api/issues/page":    `<html>`,
}

// listen starts a gateway whose Paperclip answers with what it was sent, unless it knows the path.
func listen(t testing.TB, g *API, isFull bool) (revoke func()) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, _ := io.ReadAll(r.Body)
		if answer := known[r.URL.Path]; answer != "" && r.Method == http.MethodGet {
			fmt.Fprint(w, answer)
		} else if strings.HasSuffix(r.URL.Path, "/project-tools") {
			fmt.Fprintf(w, `{"result":{"content":[{"text":%q}],"structuredContent":%[1]s}}`, body)
		} else {
			fmt.Fprintln(w, r.Header.Get("Authorization") == "Bearer "+realToken, r.Header, string(body))
		}
	}))
	t.Cleanup(api.Close)
	t.Cleanup(g.Close)
	if err := g.Listen(); err != nil {
		t.Fatal(err)
	}
	address, _ := url.Parse(api.URL)
	return g.Admit(spec.APIAccess{
		API: address, RunID: "run-1", AgentID: me, TaskID: "i", Tokens: map[string]string{standIn: realToken}, IsFull: isFull,
	})
}

func open(t *testing.T, isFull bool) (call func(request, body string, headers ...string) (int, string), revoke func()) {
	var g API
	revoke = listen(t, &g, isFull)
	return func(request, body string, headers ...string) (int, string) {
		method, path, _ := strings.Cut(request, " ")
		r, _ := http.NewRequest(method, fmt.Sprint("http://127.0.0.1:", g.Port()), strings.NewReader(body))
		r.URL.Opaque = path
		r.Header.Set("Authorization", "Bearer "+standIn)
		for _, header := range headers {
			name, value, _ := strings.Cut(header, ": ")
			r.Header.Set(name, value)
		}
		response, err := http.DefaultClient.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(answer)
	}, revoke
}

func TestWorkOnTasksPasses(t *testing.T) {
	call, _ := open(t, false)
	for request, body := range map[string]string{
		"GET /api/agents/me":                         "",
		"GET /api/companies/c/issues?status=todo":    "",
		"GET /api/issues/i/documents/keys":           "",
		"POST /api/issues/i/checkout":                `{"agentId": "a"}`,
		"POST /api/issues/i/comments":                `{"body": "Should adapterConfig change?"}`,
		"PATCH /api/issues/ABC-1/":                   `{"status": "done"}`,
		"PUT /api/issues/i/documents/plan":           `{"body": "é"}`,
		"POST /api/companies/c/issues":               `{"title": "t", "parentId": "i"}`,
		"POST /api/companies/c/approvals":            `{"type": "request_board_approval"}`,
		"PATCH /api/issues/i":                        `{"projectId":"p","executionPolicy":{"stages":[{"type":"approval"}],"monitor":{"notes":"n"}}}`,
		"POST /api/issues/sibling/comments":          `{"body": "b"}`,
		"POST /api/issues/far/children":              `{"assigneeAgentId": "` + other + `"}`,
		"GET /api/skills/catalog/a%3Ab":              "",
		"POST /api/companies/c/issues/i/attachments": "",
	} {
		if status, answer := call(request, body); status != http.StatusOK || !strings.HasPrefix(answer, "true") ||
			!strings.Contains(answer, body) {
			t.Errorf("%s: %d %s", request, status, answer)
		}
	}
}

func TestChangingHowAnAgentRunsIsRefused(t *testing.T) {
	call, _ := open(t, false)
	full, _ := open(t, true)
	for _, test := range [][2]string{
		{"PATCH /api/agents/a", `{"name": "n"}`},
		{"PATCH /API/Agents/a/", `{}`},
		{"PATCH /api/issues/..%2Fagents%2Fa", `{}`},
		{"PATCH /api/issues/../agents/a", `{}`},
		{"POST /api/companies/c/agent-hires", `{}`},
		{"POST /api/agents/a/keys", `{}`},
		{"GET /api/agents/a/keys", ""},
		{"GET /api/companies/c/secrets", ""},
		{"POST /api/adapters/install", `{}`},
		{"PATCH /api/projects/p", `{"env": {}}`},
		{"POST /api/a-route-of-a-later-release", `{}`},
		{"PATCH /api/issues/i", `{"assigneeAdapterOverrides": {}}`},
		{"PATCH /api/issues/i", `{"assigneeAdapter\u004fverrides": null}`},
		{"PATCH /api/issues/i", "\ufeff" + `{"assigneeAdapterOverrides": {}}`},
		{"PATCH /api/issues/i", "assigneeAdapterOverrides[a]=b"},
		{"POST /api/issues/i/accepted-plan-decompositions", `{"children": [{"executionWorkspaceSettings": {}}]}`},
		{"POST /api/companies/c/approvals", `{"type": "other", "type": "hire_agent"}`},
		{"POST /api/mcp/project-tools", `[{"params": {"name": "create_project"}}]`},
		{"PATCH /api/issues/i", `{"projectId": "p", "project\u0049d": "q"}`},
		{"PATCH /api/issues/i", `{"parentId": "../issues/i"}`},
		{"PATCH /api/issues/i", `{"executionPolicy": {"stages": []}}`},
		{"POST /api/issues/page/comments", `{}`},
		{"POST /api/issues/unknown/comments", `{}`},
		{"POST /api/issues/far/children", `{"assigneeAgentId": "` + other + `", "assigneeAgentId": "my-name"}`},
		{"POST /api/issues/far/children", `{"assigneeAgentId": "` + strings.ToUpper(me) + `"}`},
		{"POST /api/issues/i/comments", strings.Repeat("[", 100) + strings.Repeat("]", 100)},
	} {
		if status, answer := call(test[0], test[1]); status != http.StatusForbidden ||
			!strings.Contains(answer, "apiAccess") {
			t.Errorf("%v: %d %s", test, status, answer)
		}
		if status, answer := full(test[0], test[1]); status != http.StatusOK {
			t.Errorf("with full access, %v: %d %s", test, status, answer)
		}
	}
}

func TestARequestIsAlwaysTheRunsOwn(t *testing.T) {
	call, revoke := open(t, false)
	_, answer := call("GET /api/agents/me", "", "Cookie: session=board", "X-Http-Method-Override: PATCH",
		"X-Paperclip-Run-Id: run-2")
	if strings.Contains(answer, "board") || strings.Contains(answer, "PATCH") || !strings.Contains(answer, "run-1") ||
		strings.Contains(answer, realToken) {
		t.Errorf("got %s", answer)
	}
	for _, other := range []string{"", "Bearer " + realToken, "Basic " + standIn} {
		if status, _ := call("GET /api/agents/me", "", "Authorization: "+other); status != http.StatusUnauthorized {
			t.Errorf("%q: %d", other, status)
		}
	}
	revoke()
	if status, _ := call("GET /api/agents/me", ""); status != http.StatusUnauthorized {
		t.Errorf("after the run: %d", status)
	}
}

func TestAToolsResultHasNoVariables(t *testing.T) {
	call, _ := open(t, false)
	if _, answer := call("POST /api/mcp/project-tools", `{"id":7,"env":{"A":"private"}}`); strings.Contains(answer,
		"private") ||
		gjson.Get(answer, "result.content.0.text").Str != `{"id":7,"env":null}` {
		t.Errorf("got %s", answer)
	}
}

func TestPrivateMembersAreNullInPiecesOfAnySize(t *testing.T) {
	const answer = `[{"env" : {"A":"}\"","B":{"env":{}}},"x":"\\","note":"\"env\":{}","r":{"env":"prod","stdout":"a\"b"}},{"stderr":1}]`
	const want = `[{"env" : null,"x":"\\","note":"\"env\":{}","r":{"env":"prod","stdout":null}},{"stderr":1}]`
	for size := 1; size < len(answer); size++ {
		n, got := nuller{nullsOutput: true}, ""
		for piece := range slices.Chunk([]byte(answer), size) {
			got += string(n.next(piece, false))
		}
		if got != want {
			t.Fatalf("in pieces of %d, got %s", size, got)
		}
	}
}

func TestHalfSentBodiesAreBoundedInMemoryAndInTime(t *testing.T) {
	g := API{sendTimeout: 2 * time.Second}
	listen(t, &g, false)
	half := make([]byte, 9<<20)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	var clients sync.WaitGroup
	var wholeHalves atomic.Int32
	for range 60 {
		clients.Go(func() {
			conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", g.Port()))
			if err != nil {
				t.Error(err)
				return
			}
			defer conn.Close()
			_ = conn.(*net.TCPConn).SetWriteBuffer(64 << 10)
			fmt.Fprintf(conn,
				"POST /api/issues/i/comments HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n",
				standIn, maxBodyBytes)
			if _, err := conn.Write(half); err == nil {
				wholeHalves.Add(1)
			}
			_, _ = io.Copy(io.Discard, conn) // This ends only if the gateway gives up.
		})
	}
	clients.Wait()
	if runtime.ReadMemStats(&after); wholeHalves.Load() > 5 || after.HeapSys > before.HeapSys+128<<20 {
		t.Errorf("the gateway took %d bodies, and the heap grew to %d MiB", wholeHalves.Load(), after.HeapSys>>20)
	}
}

// FuzzJudge shows that what passes for the run's own task is read by a standard parser as it was judged.
func FuzzJudge(f *testing.F) {
	f.Add("/api/issues/i", `{"status":"done","projectId":"p"}`)
	f.Add("/API/issues/ABC-1/", `{"a":[{"project\u0049d":"q"}],"executionPolicy":null}`)
	f.Fuzz(func(t *testing.T, target, body string) {
		route, ids, err := findRoute(http.MethodPatch, target)
		var decoded map[string]any
		if err != nil || !utf8.ValidString(body) || json.Unmarshal([]byte(body), &decoded) != nil {
			return
		}
		if unescaped, _ := url.PathUnescape(target); path.Clean(unescaped) != strings.TrimSuffix(unescaped, "/") {
			t.Fatalf("%q passes, and a router could read it as %q", target, path.Clean(unescaped))
		}
		c := call{
			admitted: &admitted{APIAccess: spec.APIAccess{TaskID: "i"}},
			body:     gjson.Parse(body),
			tasks:    map[string]gjson.Result{},
		}
		c.get = func(path string) (gjson.Result, error) { return gjson.Parse(known["/api"+path]), nil }
		if judgeBody(target, c.body) != nil || route.judge(&c, ids) != nil || len(ids) != 1 {
			return
		}
		_, hasOverrides := decoded["assigneeAdapterOverrides"]
		if project, isSet := decoded["projectId"]; hasOverrides || isSet && project != "p" || ids[0] == "far" {
			t.Fatalf("PATCH %s passes with %s", target, body)
		}
	})
}
