//go:build linux

package plugin

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// replay runs a line in the folder of the streams that make e2e recorded from the real CLIs.
func (k *kit) replay(line string, session []byte, more ...object) run {
	dir, _ := filepath.Abs("internal/report/agent/testdata")
	req := k.request(shell(line, append(more, object{"cwd": dir, "inheritEnv": false, "env": object{"HOME": k.dir}})...))
	req.Session = session
	return k.send(req)
}

// bill spells tokens in thousands.
func (r run) bill() string {
	text := "no tokens"
	if u := r.Usage; u != nil {
		text = fmt.Sprintf("%d in, %d cached, %d out, %s", u.InputTokens/1000, u.CachedInputTokens/1000, u.OutputTokens/1000,
			r.UsageBasis)
	}
	if r.CostUSD != nil {
		text += fmt.Sprintf(", $%.3f", *r.CostUSD)
	}
	return text
}

var priced = object{"prices": object{"input": 1, "cachedInput": "0.1", "output": 10}}

func TestAResumedSessionIsBilledForItsShare(t *testing.T) {
	k := newKit(t)
	for name, dollars := range map[string]string{"claude": "0.135", "codex": "0.055", "gemini": "0.055", "opencode": "0.135"} {
		first := k.replay("cat "+name+"-task.out", nil, priced).succeeds()
		second := k.replay(`echo "$PAPERCLIP_SESSION_ID" >&2; cat `+name+"-resumed.out", first.SessionParams, priced).
			succeeds()
		equal(t, name+"'s second run", second.Summary+" "+second.bill()+" "+second.err,
			"Still 8. 30 in, 50 cached, 2 out, per_run, $"+dollars+" "+first.SessionID+"\n")
		equal(t, "its warnings", second.warnings, "")
	}
	first := k.replay("cat claude-json.out", nil)
	equal(t, "the bill", k.replay("cat claude-json-resumed.out", first.SessionParams).bill(),
		"30 in, 50 cached, 2 out, per_run, $0.135")
	estimated := k.replay("cat claude-json-resumed.out", fmt.Appendf(nil, `{"sessionId":%q}`, first.SessionID))
	contains(t, "the bill without totals", estimated.bill()+estimated.warnings, "30 in, 50 cached, 2 out, per_run, $0.135",
		"estimated")
	equal(t, "the bill of two in one run",
		k.replay("cat claude-json.out claude-json-resumed.out gemini-json.out", nil).bill(),
		"150 in, 250 cached, 10 out, per_run, $0.405")
}

func TestTheCommandsOwnResultWinsFieldByField(t *testing.T) {
	k := newKit(t)
	r := k.replay(`cat codex-task.out; echo '{"taskStatus":"done","model":"mine","sessionParams":{"row":9007199254740993}}' > "$PAPERCLIP_RESULT_FILE"`, nil, object{"billingType": "Credits"}).
		succeeds()
	equal(t, "the result", fmt.Sprint(r.TaskStatus, " ", r.Model, " ", r.BillingType, " ", r.Summary, " ", r.bill()),
		"done mine credits There are 8 orders. 90 in, 150 cached, 6 out, per_run")
	equal(t, "the session", gjson.GetBytes(r.SessionParams, "[row,sessionId,sessionTotals.outputTokens]").Raw,
		fmt.Sprintf(`[9007199254740993,%q,6000]`, r.SessionID))

	r = k.replay(`cat claude-background.out; echo '{"summary":"Mine.","costUsd":1}'`, nil, priced).succeeds()
	equal(t, "the result", r.Summary+" "+r.bill(), "Mine. 90 in, 150 cached, 6 out, per_run, $1.000")
	contains(t, "the recording", r.out, `"summary":"Background`)
	equal(t, "the summary", k.replay("cat claude-background.out", nil).Summary, "There are 8 orders.")
	equal(t, "the bill", k.replay("cat claude-task.out", nil, object{"resultFrom": "file"}).bill(), "no tokens")
	k.report(`{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}` + "\n" + `{"summary":"The second try worked."}`).
		succeeds()
}

func TestAStoppedAgentIsBilled(t *testing.T) {
	k := newKit(t)
	dir, _ := filepath.Abs("internal/report/agent/testdata")
	r := k.cancelOnOutput(shell(`stream=$(grep -v '"type":"result"' claude-cancelled.out); trap 'echo "$stream"; printf "{\"type\":\"assi"; exit 130' INT; echo >&1; while :; do sleep 0.05; done`,
		priced, object{"cwd": dir, "stopSignal": "int"})).
		fails(shared.CodeCancelled)
	equal(t, "the bill", r.bill(), "60 in, 100 cached, 0 out, per_run, $0.070")
	equal(t, "the summary", r.Summary, r.ErrorMessage+"\n\nOnce more.")
	k.refuses(shell("true", object{"stopSignal": "SIGKILL"}), shared.CodeInvalidConfig, "stopSignal", "SIGINT")
	// What a command leaves when it ends by itself still gets SIGTERM.
	k.sh("sleep 999 > /dev/null 2>&1 & echo $!", object{"stopSignal": "SIGINT", "graceSec": 999}).succeeds().leavesNone(1)
}

func TestAnAgentsFailures(t *testing.T) {
	k := newKit(t)
	fails := func(name string, session []byte) run {
		return k.replay(fmt.Sprintf("cat %s.out 2> /dev/null; cat %[1]s.err >&2 2> /dev/null; exit 1", name), session).
			fails(shared.CodeExitNonzero)
	}
	for _, name := range []string{"claude", "codex", "gemini", "opencode"} {
		for status, family := range map[string]string{"429": "transient_upstream", "500": "transient_upstream", "400": "",
			"dropped": "transient_upstream"} {
			r := fails(name+"-"+status, nil)
			equal(t, name+" after "+status, fmt.Sprint(r.ErrorFamily, " ", r.RetryNotBefore != ""),
				fmt.Sprint(family, " ", family != ""))
		}
		session := k.replay("cat "+name+"-task.out", nil).SessionParams
		if r := fails(name+"-lost", session); !r.ClearSession || r.SessionID != "" || len(r.LeftOut) != 1 {
			t.Errorf("%s's lost session gave %+v", name, r.Result)
		}
		r := fails(name+"-lost", []byte(strings.Replace(string(session), "{", `{"row":7,`, 1)))
		equal(t, "what else the session had", fmt.Sprint(r.ClearSession, " ", string(r.SessionParams)), `false {"row":7}`)
	}
	equal(t, "the families", fails("gemini-json-429",
		nil).ErrorFamily+" "+fails("claude-quota", nil).ErrorFamily+" "+fails("codex-quota", nil).ErrorFamily,
		"transient_upstream provider_quota provider_quota")
	equal(t, "the family without a connection", fails("claude-unreachable", nil).ErrorFamily, "transient_upstream")
	equal(t, "another program's session",
		k.replay("echo Error: Session not found >&2; exit 1", []byte(`{"sessionId":"db-7"}`)).ClearSession, false)

	for _, name := range []string{"claude", "claude-json", "gemini", "gemini-json", "opencode"} {
		k.replay("cat "+name+"-refused.out", nil).fails(shared.CodeReportedFailure, "Every tool call", "Allow them")
	}
	contains(t, "what is left out", fmt.Sprint(k.replay("cat gemini-refused.out gemini-task.out", nil).succeeds().LeftOut),
		"1 of the agent's 3 tool calls were refused (run_shell_command)")
}

func TestASubscriptionIsRecognised(t *testing.T) {
	k := newKit(t)
	equal(t, "a login's billing", k.replay("cat claude-login.out", nil).BillingType, "subscription")
	equal(t, "a key's", k.replay("cat claude-task.out", nil).BillingType+k.replay("cat claude-json.out", nil).BillingType,
		"")
	equal(t, "the config's", k.replay("cat claude-login.out", nil, object{"billingType": "api"}).BillingType, "api")
	k.write("../.claude/.credentials.json", "{}")
	equal(t, "that of a token, and in doubt", k.replay("cat claude-token.out", nil).BillingType+
		k.replay("cat claude-json.out", nil).BillingType, "")
	equal(t, "an overage's", k.replay(`sed 's/Overage":false/Overage":true/' claude-login.out`, nil).BillingType, "")
}

func TestAnAgentThatAnswersAndStaysIsSaidToHaveAnswered(t *testing.T) {
	k := newKit(t)
	for _, name := range []string{"claude", "codex", "gemini", "opencode"} {
		r := k.replay("cat "+name+"-task.out; exec sleep 999", nil, object{"idleTimeoutSec": 0.3})
		contains(t, name+"'s summary", r.fails(shared.CodeIdleTimeout, "had answered").Summary, "There are 8 orders.")
		r = k.replay("cat "+name+"-cancelled.out; exec sleep 999", nil, object{"idleTimeoutSec": 0.3})
		lacks(t, name+"'s message", r.ErrorMessage, "had answered")
		equal(t, "whether the cost is called unknown", strings.Contains(fmt.Sprint(r.LeftOut), "cost is unknown"),
			name == "codex" || name == "gemini")
	}
}

func TestPrices(t *testing.T) {
	k := newKit(t)
	const usage = `{"usage":{"prompt_tokens":30000,"prompt_tokens_details":{"cached_tokens":20000},"completion_tokens":1000}}`
	equal(t, "the bill", k.report(usage, priced).bill(), "10 in, 20 cached, 1 out, per_run, $0.022")
	equal(t, "the bill", k.report(usage, object{"prices.input": 1, "prices.output": 0}).bill(),
		"10 in, 20 cached, 1 out, per_run, $0.030")
	equal(t, "the bill", k.sh("true", priced).bill(), "no tokens")
	equal(t, "a coloured reply's",
		k.report("\x1b[1m"+strings.Replace(usage, "{", `{"object":"chat.completion","choices":[],`, 1)+"\x1b[0m").bill(),
		"10 in, 20 cached, 1 out, per_run")
	k.refuses(shell("true", object{"prices.input": 1}), shared.CodeInvalidConfig, "both input and output")
	k.refuses(shell("true", object{"prices": object{"input": "$3"}}), shared.CodeInvalidConfig, "prices.input")
}
