//go:build e2e && linux

package e2e

import (
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
)

const modelKey, mcpGroup = "made-up-key-of-the-model-0123456789", "mcp__Paperclip_projects"

// Each answer of the model's costs this many tokens. Thoughts are a part of the output.
const freshTokens, cachedTokens, outputTokens, thoughtTokens = 30_000, 50_000, 2_000, 500

// turn is what the model does with one request.
type turn struct {
	text string
	// tool is a part of the name of the one to call. With only a command, that is the shell.
	tool, command string
	arguments     object
	// status refuses the request, with the body and the headers if there are any.
	status  int
	body    object
	headers members
	// hang is called in place of an answer.
	hang func()
	// drops is true when the connection ends in the middle of the first event.
	drops bool
}

// model plays the APIs of Anthropic, OpenAI and Google under their real names, behind a proxy on loopback.
type model struct {
	// env makes a host use and trust it.
	env                  []string
	wasAskedForWebSocket atomic.Bool

	mu       sync.Mutex
	turns    []turn
	requests []string
	served   int
}

func newModel(t testing.TB, dir string) *model {
	certificate, key := filepath.Join(dir, "model.pem"), filepath.Join(dir, "model.key")
	if output, err := exec.Command("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=model", "-keyout", key, "-out", certificate,
		"-addext", "subjectAltName=DNS:api.anthropic.com,DNS:api.openai.com,DNS:generativelanguage.googleapis.com").
		CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	pair, err := tls.LoadX509KeyPair(certificate, key)
	if err != nil || os.Chmod(certificate, 0o644) != nil {
		t.Fatal(err)
	}
	m := &model{}
	api := httptest.NewUnstartedServer(m)
	api.TLS, api.EnableHTTP2, api.Config.ErrorLog = &tls.Config{
		Certificates: []tls.Certificate{pair},
		NextProtos:   []string{"h2", "http/1.1"},
	}, true, log.New(io.Discard, "", 0)
	api.StartTLS()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		far, err := net.Dial("tcp", api.Listener.Addr().String())
		if err != nil {
			return
		}
		defer far.Close()
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(near, far) }()
		_, _ = io.Copy(far, near)
	}))
	t.Cleanup(func() {
		api.CloseClientConnections()
		api.Close()
		proxy.Close()
	})
	m.env = []string{"https_proxy=" + proxy.URL, "SSL_CERT_FILE=" + certificate}
	return m
}

// plays sets the turns, of which the last repeats, and forgets all requests so far.
func (m *model) plays(turns ...turn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.turns, m.requests, m.served = turns, nil, 0
}

// seen returns the requests' bodies, and how many were answered.
func (m *model) seen() (bodies string, served int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strings.Join(m.requests, "\n"), m.served
}

func (m *model) next(body []byte) (next turn, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next, m.requests = m.turns[min(len(m.requests), len(m.turns)-1)], append(m.requests, string(body))
	if next.status == 0 && next.hang == nil && !next.drops {
		m.served++
	}
	return next, fmt.Sprintf("%d_%d", len(m.requests), len(body))
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	events := map[bool]func(turn, string, gjson.Result) []object{
		strings.HasSuffix(r.URL.Path, "/messages"): anthropicEvents, strings.HasSuffix(r.URL.Path, "/responses"): openAIEvents, strings.HasSuffix(r.URL.Path, ":streamGenerateContent"): googleEvents,
	}[true]
	switch {
	case r.Header.Get("Upgrade") != "":
		m.wasAskedForWebSocket.Store(r.Header.Get("Authorization") == "Bearer "+modelKey)
		w.WriteHeader(http.StatusUpgradeRequired)
		return
	case events == nil:
		w.WriteHeader(http.StatusNotFound)
		return
	case r.Header.Get("X-Api-Key")+r.Header.Get("X-Goog-Api-Key")+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") != modelKey:
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	switch next, id := m.next(body); {
	case next.hang != nil:
		next.hang()
		<-r.Context().Done()
	case next.status != 0:
		next.refuse(w)
	default:
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events(next, id, gjson.ParseBytes(body)) {
			if kind, isNamed := event["type"]; isNamed {
				fmt.Fprintf(w, "event: %s\n", kind)
			}
			if data := fmt.Sprintf("data: %s\n\n", encoded(event)); !next.drops {
				fmt.Fprint(w, data)
			} else {
				fmt.Fprint(w, data[:len(data)/2])
				w.(http.Flusher).Flush()
				panic(http.ErrAbortHandler)
			}
		}
	}
}

func encoded(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

func (t turn) refuse(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Retry-After", "0")
	for name, value := range t.headers {
		w.Header().Set(name, value)
	}
	w.WriteHeader(t.status)
	if t.body == nil {
		t.body = object{"type": "error", "error": object{"type": "api_error", "code": t.status, "message": "Not now."}}
	}
	fmt.Fprint(w, encoded(t.body))
}

// call picks from the names on offer, and has no name if the turn calls nothing.
func (t turn) call(offered gjson.Result, shell, commandKey string) (name string, arguments object) {
	arguments = object{}
	for key, value := range t.arguments {
		arguments[key] = value
	}
	for _, tool := range offered.Array() {
		if t.tool != "" && strings.Contains(tool.Str, t.tool) || t.command != "" && strings.EqualFold(tool.Str, shell) {
			name = tool.Str
		}
	}
	// A CLI may hold a tool back, and take a call of it all the same.
	if t.command != "" {
		name, arguments[commandKey] = cmp.Or(name, shell), t.command
	} else if t.tool != "" {
		name = cmp.Or(name, mcpGroup+"__"+t.tool)
	}
	return name, arguments
}

func anthropicEvents(t turn, id string, request gjson.Result) []object {
	usage := object{"input_tokens": freshTokens, "cache_read_input_tokens": cachedTokens, "output_tokens": 1}
	events := []object{
		{
			"type": "message_start",
			"message": object{
				"id":      "msg_" + id,
				"type":    "message",
				"role":    "assistant",
				"model":   request.Get("model").Str,
				"content": []int{},
				"usage":   usage,
			},
		},
	}
	block := func(start, delta object) {
		index := len(events) / 3
		events = append(events, object{"type": "content_block_start", "index": index, "content_block": start}, object{
			"type":  "content_block_delta",
			"index": index,
			"delta": delta,
		}, object{"type": "content_block_stop", "index": index})
	}
	reason := "end_turn"
	if t.text != "" {
		block(object{"type": "text", "text": ""}, object{"type": "text_delta", "text": t.text})
	}
	if name, arguments := t.call(request.Get("tools.#.name"), "bash", "command"); name != "" {
		reason = "tool_use"
		block(object{"type": "tool_use", "id": "toolu_" + id, "name": name, "input": object{}},
			object{"type": "input_json_delta", "partial_json": encoded(arguments)})
	}
	return append(events, object{
		"type":  "message_delta",
		"delta": object{"stop_reason": reason},
		"usage": object{"output_tokens": outputTokens},
	}, object{"type": "message_stop"})
}

func openAIEvents(t turn, id string, request gjson.Result) []object {
	events := []object{{"type": "response.created", "response": object{"id": "resp_" + id}}}
	add := func(item object) { events = append(events, object{"type": "response.output_item.done", "item": item}) }
	if t.text != "" {
		add(object{
			"type":    "message",
			"id":      "msg_" + id,
			"role":    "assistant",
			"content": []object{{"type": "output_text", "text": t.text}},
		})
	}
	if name, arguments := t.call(request.Get("tools.#.name"), "exec_command", "cmd"); t.command != "" {
		add(object{"type": "function_call", "call_id": "call_" + id, "name": name, "arguments": encoded(arguments)})
	} else if t.tool != "" {
		add(
			object{"type": "function_call", "call_id": "call_" + id, "namespace": mcpGroup, "name": t.tool, "arguments": "{}"})
	}
	return append(events, object{"type": "response.completed", "response": object{"id": "resp_" + id, "usage": object{
		"input_tokens":          freshTokens + cachedTokens,
		"input_tokens_details":  object{"cached_tokens": cachedTokens},
		"output_tokens":         outputTokens,
		"output_tokens_details": object{"reasoning_tokens": thoughtTokens},
		"total_tokens":          freshTokens + cachedTokens + outputTokens,
	}}})
}

func googleEvents(t turn, _ string, request gjson.Result) []object {
	var parts []object
	if t.text != "" {
		parts = append(parts, object{"text": t.text})
	}
	if name, arguments := t.call(request.Get("tools.0.functionDeclarations.#.name"), "run_shell_command",
		"command"); name != "" {
		parts = append(parts, object{"functionCall": object{"name": name, "args": arguments}})
	}
	return []object{
		{
			"candidates": []object{{"content": object{"role": "model", "parts": parts}, "finishReason": "STOP"}},
			"usageMetadata": object{
				"promptTokenCount":        freshTokens + cachedTokens,
				"cachedContentTokenCount": cachedTokens,
				"candidatesTokenCount":    outputTokens - thoughtTokens,
				"thoughtsTokenCount":      thoughtTokens,
				"totalTokenCount":         freshTokens + cachedTokens + outputTokens,
			},
		},
	}
}
