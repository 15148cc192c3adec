package gateway

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const standIn, realToken = "stand-in", "the-real-token-of-the-run"

// open returns a way to call a gateway whose Paperclip answers with what it was sent.
func open(t *testing.T, isFull bool) (call func(request, body string, headers ...string) (int, string), revoke func()) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(w, r.Header.Get("Authorization") == "Bearer "+realToken, r.Header, string(body))
	}))
	t.Cleanup(api.Close)
	var g API
	t.Cleanup(g.Close)
	err := g.Listen()
	port := g.Port()
	if err != nil {
		t.Fatal(err)
	}
	address, _ := url.Parse(api.URL)
	revoke = g.Admit(
		spec.APIAccess{API: address, RunID: "run-1", Tokens: map[string]string{standIn: realToken}, IsFull: isFull})
	return func(request, body string, headers ...string) (int, string) {
		method, path, _ := strings.Cut(request, " ")
		r, _ := http.NewRequest(method, fmt.Sprint("http://127.0.0.1:", port), strings.NewReader(body))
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
		"POST /api/mcp/project-tools":                `{"method": "tools/call", "params": {"name": "create_task"}}`,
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
