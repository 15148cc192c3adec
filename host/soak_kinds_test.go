//go:build linux

package host_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// soakKind is a run to mix in. Its line runs after the run's id has been logged.
type soakKind struct {
	line, keys string
	want       shared.ErrorCode
	// isRight, unless nil, judges a success.
	isRight func(shared.Result) bool
}

func says(summary string) func(shared.Result) bool {
	return func(r shared.Result) bool { return r.Summary == summary }
}

// ask prints the answer to a request with a bearer token. It takes a fraction of the time that curl takes to start.
func ask(port, token string) string {
	return `bash -c 'exec 3<> /dev/tcp/127.0.0.1/$0; printf "GET /api/agents/me HTTP/1.0\r\nAuthorization: Bearer $1\r\n\r\n" >&3; tail -n 1 <&3' ` + port + " " + token
}

var cancelledKind = soakKind{line: "echo cancel me; exec sleep 999", want: shared.CodeCancelled}

var soakKinds = []soakKind{
	{line: "true"},
	{line: "(setsid sleep 999 &); echo done", isRight: says("done")},
	{line: "exit 3", want: shared.CodeExitNonzero},
	{line: "setsid sleep 999 & wait", keys: `,"timeoutSec":0.2`, want: shared.CodeTimeout},
	cancelledKind,
	{line: "yes | head -c 1000000"},
	{line: `echo '{"taskStatus":' > "$PAPERCLIP_RESULT_FILE"`, want: shared.CodeInvalidResult},
	{line: `bash -c 'echo filtered > >(cat)'`, keys: `,"graceSec":600`, isRight: says("filtered")},
	{
		line:    `echo half > "$PAPERCLIP_PROGRESS_FILE"; echo $DB_PASS; echo '{"summary":"Loaded.","attachments":["report"]}' > "$PAPERCLIP_RESULT_FILE"`,
		keys:    `,"env":{"DB_PASS":"made-up-password"}`,
		isRight: func(r shared.Result) bool { return r.Summary == "Loaded." && r.LeftOut == nil },
	},
	{
		line:    `echo '{"type":"thread.started","thread_id":"t"}'; echo '{"type":"turn.completed","usage":{"input_tokens":1000000,"output_tokens":0}}'`,
		keys:    `,"prices":{"input":2,"output":8}`,
		isRight: func(r shared.Result) bool { return r.SessionID == "t" && r.CostUSD != nil && *r.CostUSD == 2 },
	},
	{
		line: `cat "$PAPERCLIP_INPUTS_DIR/report" >> "$PAPERCLIP_STATE_FILE"`, keys: `,"state":true,"inputs":"*"`,
		isRight: func(r shared.Result) bool { return string(r.State) == "rows\n" },
	},
	{line: "chmod u+r ran && ! ls /var/log", keys: `,"sandbox":true,"limits":{"processes":8}`},
	{
		line: "setsid sleep 999 & wait",
		keys: `,"timeoutSec":0.2,"tty":true,"sandbox":{"network":"none"}`,
		want: shared.CodeTimeout,
	},
	{
		line: `setsid sleep 999 & bash -c "read word < /dev/tcp/localhost/WORD_PORT && ! read word < /dev/tcp/127.0.0.2/WORD_PORT"`,
		keys: `,"sandbox":{"network":["localhost:WORD_PORT"]}`,
	},
	{line: ask("${PAPERCLIP_API_URL##*:}", "$PAPERCLIP_API_KEY"), keys: `,"sandbox":true`, isRight: says("known")},
	{
		line:    ask("MODEL_PORT", "$K"),
		keys:    `,"env":{"K":"` + soakKey + `"},"sandbox":{"secrets":"K http://127.0.0.1:MODEL_PORT"}`,
		isRight: says("known"),
	},
}

const soakKey, soakToken = "made-up-key-of-the-model", "made-up-token-of-the-run"

// servers stand for Paperclip, a model's API and a database.
type servers struct {
	apiURL string
	ports  *strings.Replacer
}

func (s *soak) startServers() {
	knowing := func(token string) string {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") == "Bearer "+token {
				fmt.Fprintln(w, "known")
			}
		}))
		server.Config.SetKeepAlivesEnabled(false)
		server.Start()
		s.Cleanup(server.Close)
		return server.URL
	}
	s.must(os.WriteFile(s.work+"/report", []byte("rows\n"), 0o644))
	s.apiURL = knowing(soakToken)
	s.ports = strings.NewReplacer(
		"WORD_PORT", serveLoopback(s, func(conn net.Conn) { _, _ = conn.Write([]byte("word\n")) }),
		"MODEL_PORT", strings.TrimPrefix(knowing(soakKey), "http://127.0.0.1:"))
}

func (s *soak) request(id int, kind soakKind) shared.Request {
	command, _ := json.Marshal(fmt.Sprintf("echo %d >> ran; %s", id, kind.line))
	keys := kind.keys
	if !strings.Contains(keys, "graceSec") {
		keys += `,"graceSec":1`
	}
	req := shared.Request{
		Config:    []byte(s.ports.Replace(fmt.Sprintf(`{"command":%s,"shell":true%s}`, command, keys))),
		BaseDir:   s.work,
		APIURL:    s.apiURL,
		AuthToken: soakToken,
	}
	if strings.Contains(keys, "inputs") {
		req.Inputs = []shared.Input{{Name: "report", Path: s.work + "/report"}}
	}
	return req
}
