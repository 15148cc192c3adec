//go:build e2e && linux

package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

const answer = "There are 8 orders."

var (
	looks   = turn{text: "Let me look.", command: "env > seen"}
	answers = turn{text: answer}
)

// Each runs an example as it is, but for the edits that a case names.
func TestAgentCLIs(t *testing.T) {
	testbed.Slow(t)
	if !isCutOff(t) {
		return
	}
	for name, own := range map[string]map[string]func(*cli){
		"claude":   {"json": (*cli).billsPlainJSON, "background": (*cli).billsABackgroundTask, "login": (*cli).recognisesALogin, "token": (*cli).billsATokenInItsSettings},
		"codex":    {"plan": (*cli).waitsForThePlan},
		"gemini":   {"json": (*cli).billsPlainJSON},
		"opencode": {},
	} {
		maps.Copy(own, map[string]func(*cli){
			"task":    (*cli).doesATask,
			"cancel":  (*cli).isCancelled,
			"limits":  (*cli).meetsLimits,
			"refused": (*cli).hasToolsRefused,
			"dropped": (*cli).losesItsConnection,
		})
		for what, test := range own {
			t.Run(name+"-"+what, func(t *testing.T) {
				t.Parallel()
				test(newCLI(t, name))
			})
		}
	}
}

func TestAgentCLIsAsInDocker(t *testing.T) { doTasksIn(t, "docker") }

func TestAgentCLIsAsOnUbuntu(t *testing.T) { doTasksIn(t, "ubuntu") }

func doTasksIn(t *testing.T, habitat string) {
	testbed.Slow(t)
	if !isCutOff(t, testbed.Habitat(t), habitat) {
		return
	}
	for _, name := range []string{"claude", "codex", "gemini", "opencode"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCLI(t, name)
			c.doesATask()
			c.has(c.do(c.Context(), "basic", answers), members{"resultJson.sandbox": "basic"})
		})
	}
}

// signOfSkill is what the CLI tells its model of one.
func signOfSkill(name string) string {
	if name == "codex" {
		return "(file: r0/counting"
	}
	return "Knows the abacus."
}

func (c *cli) doesATask() {
	first := c.do(c.Context(), "task", looks, turn{tool: "list_projects"}, answers)
	c.has(first, members{"errorCode": "", "summary": answer, "leftOut": "", "billingType": ""})
	c.billed(first, 3)
	sent, _ := c.seen()
	c.mentions(sent, "Count the orders", "Count in dozens.", signOfSkill(c.name), "Project Walrus")
	if c.wasAskedForWebSocket.Load() != (c.name == "codex") {
		c.Error("only Codex first tries a WebSocket, with its key")
	}
	if seen, _ := os.ReadFile(c.dir + "/work/seen"); len(seen) == 0 || strings.Contains(string(seen), modelKey) ||
		strings.Contains(string(seen), mcpToken) {
		c.Errorf("its shell has the variables %s", seen)
	}

	second := c.do(c.Context(), "resumed", turn{text: "Still 8."})
	c.has(second, members{"errorCode": "", "summary": "Still 8.", "sessionId": first.SessionID})
	c.billed(second, 1)
	sent, _ = c.seen()
	c.mentions(sent, answer)

	c.must(os.RemoveAll(c.dir + "/home"))
	c.has(c.do(c.Context(), "lost", answers),
		members{"errorCode": "exit_nonzero", "clearSession": "true", "sessionId": ""})
}

func (c *cli) isCancelled() {
	ctx, cancel := context.WithCancel(c.Context())
	defer cancel()
	result := c.do(ctx, "cancelled", looks, turn{text: "Once more.", command: "true"}, turn{hang: cancel})
	c.has(result, members{"errorCode": "cancelled"})
	if result.SessionID == "" || strings.Contains(result.Summary, `{"`) {
		c.Errorf("the session is %q, and the summary %q", result.SessionID, result.Summary)
	}
	c.billed(result, 2)
	if c.name == "codex" { // It counts the whole session.
		c.billed(c.do(c.Context(), "after-cancel", answers), 1)
	}
}

func (c *cli) retriesLittle() {
	c.config["env"].(object)["CLAUDE_CODE_MAX_RETRIES"] = "0"
	c.edit(
		"general: {",
		"general: { maxAttempts: 1,",
		"-c analytics.",
		`-c model_provider=once -c 'model_providers.once={ name = "Once", env_key = "CODEX_API_KEY", base_url = "https://api.openai.com/v1", request_max_retries = 0, stream_max_retries = 0 }' -c analytics.`,
	)
}

func (c *cli) meetsLimits() {
	c.retriesLittle()
	for _, status := range []int{http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusBadRequest} {
		c.session = nil
		result, family := c.do(c.Context(), fmt.Sprint(status), turn{status: status}), "transient_upstream"
		if status == http.StatusBadRequest {
			family = ""
		}
		c.has(result, members{"errorCode": "exit_nonzero", "errorFamily": family})
		if (result.RetryNotBefore == "") != (family == "") {
			c.Errorf("after %d, retryNotBefore is %q", status, result.RetryNotBefore)
		}
	}
}

func (c *cli) losesItsConnection() {
	c.retriesLittle()
	c.has(c.do(c.Context(), "dropped", turn{drops: true}),
		members{"errorCode": "exit_nonzero", "errorFamily": "transient_upstream"})
	if c.name != "claude" { // The others go on trying for minutes.
		return
	}
	// Without a sandbox, no broker turns a refusal into a 502. Nothing listens on that port.
	c.session, c.env = nil, []string{"https_proxy=http://127.0.0.1:9"}
	delete(c.config, "sandbox")
	c.config["env"].(object)["HOME"] = c.dir + "/home"
	c.has(c.do(c.Context(), "unreachable", answers),
		members{"errorCode": "exit_nonzero", "errorFamily": "transient_upstream"})
}

func (c *cli) billsATokenInItsSettings() {
	delete(c.config["env"].(object), "ANTHROPIC_API_KEY")
	c.config["env"].(object)["TOKEN"] = modelKey
	c.config["sandbox"].(object)["secrets"] = "TOKEN https://api.anthropic.com"
	c.edit("tools=Bash", `echo '{"env":{"ANTHROPIC_AUTH_TOKEN":"'$TOKEN'"}}' > "$HOME/.claude/settings.json"; tools=Bash`)
	result := c.do(c.Context(), "token", answers)
	c.has(result, members{"errorCode": "", "billingType": ""})
	c.billed(result, 1)
}

func (c *cli) hasToolsRefused() {
	c.edit(`--allowedTools "$tools"`, "", "--sandbox danger-full-access", "--sandbox workspace-write",
		"--approval-mode yolo", "", `permission: "allow"`, `permission: { bash: "ask" }`)
	result := c.do(c.Context(), "refused", looks, answers)
	c.has(result, members{"errorCode": "reported_failure"})
	c.mentions(
		result.ErrorMessage,
		"was refused",
		map[string]string{"claude": "--allowedTools", "codex": "danger-full-access", "gemini": "--approval-mode", "opencode": "permission"}[c.name],
	)
}

func (c *cli) billsPlainJSON() {
	c.retriesLittle()
	c.edit("stream-json --verbose", "json", "stream-json", "json")
	c.billed(c.do(c.Context(), "json", looks, answers), 2)
	c.billed(c.do(c.Context(), "json-resumed", answers), 1)
	c.has(c.do(c.Context(), "json-429", turn{status: http.StatusTooManyRequests}),
		members{"errorFamily": "transient_upstream", "usage": ""})
	c.edit(`--allowedTools "$tools"`, "", "--approval-mode yolo", "")
	c.has(c.do(c.Context(), "json-refused", looks, answers), members{"errorCode": "reported_failure"})
}

func (c *cli) billsABackgroundTask() {
	waits := turn{
		command: `until [ -s seen ]; do sleep 0.1; done; sleep 1; echo '{"taskStatus":"in_review"}' > "$PAPERCLIP_RESULT_FILE"`,
	}
	result := c.do(c.Context(), "background", turn{command: "env > seen", arguments: object{"run_in_background": true}},
		waits, answers)
	_, served := c.seen()
	c.has(result, members{"errorCode": "", "summary": answer, "taskStatus": "in_review"})
	c.billed(result, int32(served))
}

func (c *cli) recognisesALogin() {
	c.retriesLittle()
	delete(c.config["env"].(object), "ANTHROPIC_API_KEY")
	c.config["env"].(object)["CLAUDE_CODE_OAUTH_TOKEN"] = modelKey
	c.config["sandbox"].(object)["secrets"] = "CLAUDE_CODE_OAUTH_TOKEN https://api.anthropic.com"
	c.has(c.do(c.Context(), "login", answers), members{"errorCode": "", "billingType": "subscription"})
	reset := time.Now().Add(3 * time.Hour).UTC()
	c.has(c.do(c.Context(), "quota", turn{status: http.StatusTooManyRequests, headers: members{
		"anthropic-ratelimit-unified-status":               "rejected",
		"anthropic-ratelimit-unified-reset":                fmt.Sprint(reset.Unix()),
		"anthropic-ratelimit-unified-representative-claim": "five_hour",
	}}), members{"errorFamily": "provider_quota", "retryNotBefore": reset.Format(time.RFC3339)})
}

func (c *cli) waitsForThePlan() {
	reset := time.Now().Add(50 * time.Hour).UTC()
	c.has(c.do(c.Context(), "quota", turn{
		status: http.StatusTooManyRequests,
		body:   object{"error": object{"type": "usage_limit_reached", "resets_at": reset.Unix()}},
	}), members{
		"errorFamily":    "provider_quota",
		"retryNotBefore": reset.Truncate(time.Minute).Add(time.Minute).Format(time.RFC3339),
	})
}

func TestAgentCLIsInPaperclip(t *testing.T) {
	testbed.Slow(t)
	if !isCutOff(t) {
		return
	}
	var m *model
	s := newServer(t, "local_trusted", func(s server) {
		m = newModel(t, s.home)
		s.env = append(slices.Clone(m.env), "PATH="+cliPath())
	})
	s.company = s.api("POST /companies", object{"name": "Example Co"}).Get("id").Str
	s.manage(testbed.Binaries(t, "1.0.0"), "paperclip", "install")
	secret := s.api("POST /companies/:company/secrets", object{"name": "model", "value": modelKey}).Get("id").Str
	for _, name := range []string{"claude", "codex"} {
		t.Run(name, func(t *testing.T) { s.in(t).isResumedByAComment(m, name, secret) })
	}
	t.Run("promptTemplate", func(t *testing.T) { s.in(t).keepsAnAgentWithATemplate() })
}

func (s server) isResumedByAComment(m *model, name, secret string) {
	dir, config := s.mkdir("jobs/"+name), s.exampleConfig("agents/"+name)
	s.must(os.CopyFS(dir, os.DirFS("../../../examples/agents/"+name)))
	config["cwd"] = dir + "/work"
	for variable := range config["sandbox"].(object)["secrets"].(object) {
		config["env"].(object)[variable].(object)["secretId"] = secret
	}
	agent := s.hire(config)
	s.api("PUT /agents/"+agent+"/instructions-bundle/file", object{"path": "AGENTS.md", "content": "Count in dozens."})
	skill := s.api("POST /companies/:company/skills", object{"name": "counting-" + name, "markdown": "---\nname: counting-" + name + "\ndescription: Knows the abacus.\n---\nMove the beads.\n"}).
		Get("key").
		Str
	s.want(s.api("POST /agents/"+agent+"/skills/sync", object{"mode": "replace", "desiredSkills": []string{skill}}),
		members{"supported": "true", "entries.#(desired==true).key": skill})
	s.api("POST /companies/:company/projects", object{"name": "Project Walrus " + name})

	m.plays(looks, turn{tool: "list_projects"}, answers, turn{text: "Still 8."})
	issue := s.assign(agent, "Count the orders with "+name)
	s.settles(agent, issue, "done", 1)
	s.comments(issue, answer)
	sent, _ := m.seen()
	s.mentions(sent, "Count in dozens.", signOfSkill(name), "Project Walrus")
	s.api("POST /issues/"+issue+"/comments", object{"body": "And now?"})
	s.comments(issue, "Still 8.")
	s.settles(agent, issue, "done", 2)
	s.want(s.nthRun(agent, 2), members{
		"sessionIdAfter":         s.nthRun(agent, 1).Get("sessionIdAfter").Str,
		"usageJson.outputTokens": fmt.Sprint(outputTokens),
	})

	_, served := m.seen()
	// Paperclip rounds each run to cents: 3 answers and 1 are 41 and 14 at one price, and 19 and 6 at the other.
	s.want(s.api("GET /issues/"+issue+"/cost-summary", nil), members{
		"inputTokens":       fmt.Sprint(served * freshTokens),
		"cachedInputTokens": fmt.Sprint(served * cachedTokens),
		"outputTokens":      fmt.Sprint(served * outputTokens),
		"costCents":         members{"claude": "55", "codex": "25"}[name],
	})
}

// Paperclip refuses the key for a new agent of an adapter that takes instructions.
func (s server) keepsAnAgentWithATemplate() {
	if _, err := s.try(
		"POST /companies/:company/agents",
		object{"name": "New", "adapterType": "process", "adapterConfig": shell("true", object{"promptTemplate": "Hi"})},
	); err == nil {
		s.Error("a new agent may have a promptTemplate, so CHANGELOG.md is wrong")
	}
	agent := s.hire(shell("true"))
	s.api("PATCH /agents/"+agent, object{
		"adapterConfig": shell("echo ran",
			object{"promptTemplate": "Hi", "instructionsFilePath": "/nonexistent/AGENTS.md", "sandbox": true}),
	})
	s.want(s.ended(s.wake(agent)), members{"status": "succeeded", "resultJson.stdout": "ran\n"})
}
