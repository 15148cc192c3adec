//go:build e2e && linux

package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var recordsStreams = flag.Bool("record", false, "save what the agent CLIs print, for the tests of their readers")

// isCutOff is true in a network namespace that has only loopback. Elsewhere, it runs the test again in one, under the
// launcher if there is one.
func isCutOff(t *testing.T, launcher ...string) bool {
	const marker = "E2E_IS_CUT_OFF"
	if interfaces, _ := net.Interfaces(); os.Getenv(marker) != "" && len(interfaces) == 1 {
		return true
	}
	// The test is an ordinary user there, also if it is root here.
	args := []string{
		"--net", "--map-user=1000", "--map-group=1000", "--keep-caps",
		"sh", "-ec", `ip link set lo up; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"`, "sh",
	}
	_, subtests, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	again := []string{"-test.paniconexit0=false", "-test.parallel=2", "-test.run=^" + t.Name() + "$/" + subtests}
	cmd := exec.Command("unshare", slices.Concat(args, launcher, os.Args, again)...)
	cmd.Env = append(os.Environ(), marker+"=1")
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	if err != nil || os.Getenv(marker) != "" {
		t.Fatalf("in its own network: %v", err)
	}
	return false
}

func cliPath() string {
	node, _ := exec.LookPath("node")
	return os.Getenv("AGENT_CLIS") + "/node_modules/.bin:" + filepath.Dir(node) + ":/usr/bin:/bin"
}

// cli is one of examples/agents, under a Go host.
type cli struct {
	server
	*model
	name, dir, apiURL string
	adapter           shared.Adapter
	config            object
	session           []byte
}

const mcpToken = "made-up-token-of-the-tools"

// serveMCP has one tool.
func serveMCP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	request := gjson.ParseBytes(body)
	result := map[string]object{
		"initialize": {"protocolVersion": request.Get("params.protocolVersion").Str, "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "tools", "version": "1"}},
		"tools/list": {"tools": []object{{"name": "list_projects", "description": "Lists them.", "inputSchema": object{"type": "object", "properties": object{}}}}},
		"tools/call": {"content": []object{{"type": "text", "text": "Project Walrus"}}},
	}[request.Get("method").Str]
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.Header.Get("Authorization") != "Bearer "+mcpToken:
		w.WriteHeader(http.StatusUnauthorized)
	case r.Method != http.MethodPost:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case !request.Get("id").Exists():
		w.WriteHeader(http.StatusAccepted)
	case result == nil:
		fmt.Fprint(w, encoded(object{
			"jsonrpc": "2.0",
			"id":      request.Get("id").Value(),
			"error":   object{"code": -32601, "message": "No such method."},
		}))
	default:
		fmt.Fprint(w, encoded(object{"jsonrpc": "2.0", "id": request.Get("id").Value(), "result": result}))
	}
}

func newCLI(t *testing.T, name string) *cli {
	c := &cli{server: server{TB: t}, name: name, dir: testbed.Dir(t)}
	c.model = newModel(t, testbed.Dir(t))
	api := httptest.NewServer(http.HandlerFunc(serveMCP))
	t.Cleanup(api.Close)
	h, err := host.New(host.Options{Dir: testbed.Binaries(t, "1.0.0")})
	c.must(err)
	t.Cleanup(h.Close)
	c.must(os.CopyFS(c.dir, os.DirFS("../../../examples/agents/"+name)))
	c.must(os.MkdirAll(c.dir+"/counting", 0o755))
	c.must(os.WriteFile(c.dir+"/AGENTS.md", []byte("Count in dozens.\n"), 0o644))
	c.must(os.WriteFile(c.dir+"/counting/SKILL.md",
		[]byte("---\nname: counting\ndescription: Knows the abacus.\n---\nMove the beads.\n"), 0o644))
	c.apiURL, c.adapter, c.config = api.URL, h.Adapter("process"), c.exampleConfig("agents/"+name)
	for variable := range c.config["sandbox"].(object)["secrets"].(object) {
		c.config["env"].(object)[variable] = modelKey
	}
	maps.Copy(c.config, object{
		"timeoutSec":             150,
		"instructionsFilePath":   c.dir + "/AGENTS.md",
		"paperclipSkillSync":     object{"desiredSkills": []string{"co/counting"}},
		"paperclipRuntimeSkills": []object{{"key": "co/counting", "runtimeName": "counting", "source": c.dir + "/counting"}},
	})
	return c
}

// edit changes the example's script, by pairs of old and new text.
func (c *cli) edit(pairs ...string) {
	script, err := os.ReadFile(c.dir + "/run.sh")
	c.must(err)
	c.must(os.WriteFile(c.dir+"/run.sh", []byte(strings.NewReplacer(pairs...).Replace(string(script))), 0o755))
}

// do runs a task, in the session of the last one. With -record it saves the output under the name.
func (c *cli) do(ctx context.Context, recording string, turns ...turn) shared.Result {
	c.Helper()
	c.plays(turns...)
	var stdout, stderr []byte
	result, err := c.adapter.Execute(ctx, shared.Request{
		Config:  []byte(encoded(c.config)),
		Context: []byte(`{"paperclipIssue":{"title":"Count the orders"}}`),
		Session: c.session,
		BaseDir: c.dir,
		HostEnv: append([]string{"PATH=" + cliPath(), "HOME=/nonexistent"}, c.env...),
		APIURL:  c.apiURL,
		MCPServers: []shared.MCPServer{
			{Name: "Paperclip projects", URL: c.apiURL + "/api/mcp/project-tools", Token: mcpToken},
		},
	}, func(event shared.Event) {
		stdout, stderr = append(stdout, event.Stdout...), append(stderr, event.Stderr...)
	})
	c.must(err)
	c.Cleanup(func() {
		if c.Failed() {
			c.Logf("%s: %s\n%.6000s\n%.3000s", recording, result.ErrorMessage, stdout, stderr)
		}
	})
	if result.SessionParams != nil || result.ClearSession {
		c.session = result.SessionParams
	}
	for suffix, output := range map[string][]byte{".out": stdout, ".err": stderr} {
		if *recordsStreams && len(output) > 0 && (suffix == ".out" || result.ErrorCode != "") {
			text := strings.NewReplacer(c.dir, "/agent", os.Getenv("AGENT_CLIS"), "/opt/clis").Replace(string(output))
			c.must(
				os.WriteFile("../../../plugin/internal/report/agent/testdata/"+c.name+"-"+recording+suffix, []byte(text), 0o644))
		}
	}
	return result
}

// dollars are what one answer costs: at the list price that two of the CLIs know, or at that of the example's prices.
var dollars = map[string]float64{"claude": 0.135, "opencode": 0.135, "codex": 0.06375, "gemini": 0.06375}

// billed shows that a result is billed for exactly what the model has served, which is that many answers.
func (c *cli) billed(result shared.Result, answers int32) {
	c.Helper()
	want := shared.Usage{
		InputTokens:       answers * freshTokens,
		CachedInputTokens: answers * cachedTokens,
		OutputTokens:      answers * outputTokens,
	}
	if _, served := c.seen(); served != int(answers) || result.Usage == nil || *result.Usage != want ||
		result.CostUSD == nil ||
		math.Abs(*result.CostUSD-float64(answers)*dollars[c.name]) > 1e-9 {
		c.Errorf("after %d answers, of which %d were wanted, the bill is %s for %s", served, answers, encoded(result.CostUSD),
			encoded(result.Usage))
	}
}

func (c *cli) has(result shared.Result, want members) {
	c.Helper()
	c.want(gjson.Parse(encoded(result)), want)
}
