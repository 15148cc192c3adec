//go:build e2e && linux

package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

type members = map[string]string

// Each step starts from the installation that the one before has left.
func TestInstallation(t *testing.T) {
	s := ownServer(t, "local_trusted")
	first, second := testbed.Binaries(t, "1.0.0"), testbed.Binaries(t, "1.1.0")
	existing := s.hire(object{"command": "true"})
	s.want(s.ended(s.wake(existing)), members{"status": "succeeded", "resultJson.adapterVersion": ""})
	s.want(s.api("GET /health", nil), members{"version": "2026.916.1"})
	s.mentions(s.manage(first, "paperclip", "install"), "Tested by paperclip-adapter-process 1.0.0")

	serving := func(s server) string { return s.ended(s.wake(existing)).Get("resultJson.adapterVersion").Str }
	untilServing := func(s server, version string) {
		testbed.Until(s, version+" to serve", func() bool { return serving(s) == version })
	}
	for _, step := range []struct {
		name string
		test func(server)
	}{
		{"an existing agent switches", func(s server) { untilServing(s, "1.0.0") }},
		{"a sandbox stays closed", server.keepsASandboxClosed},
		{"swap without a reload", func(s server) {
			bridge := fmt.Sprint(s.helpers(" serve"))
			s.manage(first, "install", filepath.Join(second, "paperclip-adapter-process"))
			untilServing(s, "1.1.0")
			s.manage(first, "use", "process", "1.0.0")
			untilServing(s, "1.0.0")
			if now := fmt.Sprint(s.helpers(" serve")); now != bridge {
				s.Errorf("the bridge's child changed from %s to %s", bridge, now)
			}
		}},
		{"upgrade", func(s server) {
			s.mentions(s.manage(second, "paperclip", "install"), "stay on the pinned version 1.0.0")
			s.want(s.api("GET /adapters/process", nil), members{"version": "1.1.0"})
			s.manage(second, "use", "process", "latest")
			untilServing(s, "1.1.0")
		}},
		{"another adapter", func(s server) { s.servesAnotherAdapter(second) }},
		{"browser", func(s server) { s.worksInBrowser(second) }},
		{"server killed", func(s server) { s.leavesNothing(syscall.SIGKILL); s.start("local_trusted") }},
		{"server terminated", func(s server) {
			key := s.api("POST /board-api-keys", object{"name": "test"}).Get("token").Str
			s.leavesNothing(syscall.SIGTERM)
			s.start("authenticated")
			output, _ := s.cli(second, "paperclip", "uninstall")
			s.mentions(output, "set PAPERCLIP_API_KEY")
			s.key = key
		}},
		{"a sandbox stays closed with authentication", server.keepsASandboxClosed},
		{"uninstall and install with an API key", func(s server) {
			untilServing(s, "1.1.0")
			s.manage(second, "paperclip", "install", "--type", "process_plugin")
			refusal, _ := s.cli(second, "paperclip", "uninstall")
			s.mentions(refusal, "ignore the confinement of", "--force")
			untilServing(s, "1.1.0")
			s.mentions(s.manage(second, "paperclip", "uninstall", "--force"), "fall back to the built-in", existing)
			s.manage(second, "paperclip", "uninstall", "--force", "--type", "process_plugin")
			// The test itself added 1.1.0.
			if left, _ := filepath.Glob(s.path("external-adapters/paperclip-adapter-process_1.0.0*")); len(left) > 0 {
				s.Errorf("a plugin is left: %v", left)
			}
			untilServing(s, "")
			testbed.Until(s, "the helpers to end", func() bool { return len(s.helpers("")) == 0 })
			if _, err := os.Stat(s.path("external-adapters/paperclip")); err == nil {
				s.Error("the package is left")
			}
			s.manage(second, "paperclip", "install")
			untilServing(s, "1.1.0")
		}},
	} {
		t.Run(step.name, func(t *testing.T) { step.test(s.in(t)) })
	}
}

// copyETL puts the example where the server's user can run it.
func (s server) copyETL(name string) string {
	dir := s.mkdir(filepath.Join("jobs", name))
	s.must(os.CopyFS(dir, os.DirFS("../../../examples/etl")))
	// make demo leaves these.
	s.must(os.RemoveAll(filepath.Join(dir, "warehouse.db")))
	return dir
}

func (s server) runsETL(confinement object) {
	const secret = "made-up-value-of-the-vault"
	secretID := s.api("POST /companies/:company/secrets", object{"name": s.Name(), "value": secret}).Get("id").Str
	s.mkdir("jobs/neighbour")
	config := shell(
		`echo "careless: $COPY $PAPERCLIP_API_KEY ${BETTER_AUTH_SECRET-withheld}"; ls .. >&2; exec python3 scripts/analyze.py --output json`,
		object{
			"cwd":                 s.copyETL(filepath.Base(s.Name())),
			"closeIssueOnSuccess": true,
			"env": object{
				"API_TOKEN": object{"type": "secret_ref", "secretId": secretID},
				"COPY":      object{"type": "secret_ref", "secretId": secretID},
			},
		},
	)
	maps.Copy(config, confinement)
	spent := func() int64 { return s.api("GET /companies/:company/costs/summary", nil).Get("spendCents").Int() }
	before, agent, title := spent(), s.hire(config), "Load the orders for "+s.Name()
	issue := s.assign(agent, title)

	run := s.nthRun(agent, 1)
	id := run.Get("id").Str
	s.want(run, members{"status": "succeeded", "usageJson.inputTokens": "8", "resultJson.adapterWarnings": ""})
	s.mentions(s.log(id, "stdout"), "careless: *** *** withheld", "Task: "+title)
	if denied := !strings.Contains(s.log(id, "stderr"), "neighbour"); denied != (confinement != nil) {
		s.Errorf("listing the parent directory gave: %s", s.log(id, "stderr"))
	}
	testbed.Until(s, "the comment, the bill and an idle agent", func() bool {
		return strings.Contains(s.api("GET /issues/"+issue+"/comments", nil).Raw, "Loaded 8 orders") && spent() == before+8 &&
			s.api("GET /agents/"+agent, nil).Get("status").Str == "idle"
	})
	s.want(s.api("GET /issues/"+issue, nil), members{"status": "done"})
	if stored := run.Raw + s.api("GET /heartbeat-runs/"+id+"/events", nil).Raw + s.log(id,
		"stdout"); strings.Contains(stored, secret) {
		s.Error("the secret was stored")
	}
	if runs := s.runsOf(agent); len(runs) != 1 {
		s.Errorf("the job ran %d times", len(runs))
	}
}

func (s server) returnsSession() {
	const counter = `import json, os
n = (json.load(open(os.environ["PAPERCLIP_CONTEXT_FILE"]))["session"] or {}).get("n", 0) + 1
print(json.dumps({"summary": f"Run {n}", "sessionParams": {"n": n}, "resultJson": {"n": n}}))`
	agent := s.hire(object{"command": "python3", "args": []string{"-c", counter}, "closeIssueOnSuccess": true})
	issue := s.assign(agent, "Count the runs")
	s.want(s.nthRun(agent, 1), members{"resultJson.n": "1"})
	s.api("POST /issues/"+issue+"/comments", object{"body": "Once more.", "reopen": true})
	s.want(s.nthRun(agent, 2), members{"resultJson.n": "2"})
}

func (s server) timesOut() {
	run := s.run(shell("setsid sleep 999 & echo $!; wait", object{"timeoutSec": 1}))
	s.want(run, members{"status": "timed_out", "errorCode": "timeout"})
	if pids := testbed.PIDs(run.Get("resultJson.stdout").Str); len(pids) != 1 || testbed.AnyAlive(pids...) {
		s.Errorf("the output is lost, or the process is left: %v", pids)
	}
}

func (s server) cancels() {
	run, pids := s.startDaemon("wait")
	s.api("POST /heartbeat-runs/"+run+"/cancel", nil)
	if testbed.AnyAlive(pids...) {
		s.Error("the cancel was answered before the processes had ended")
	}
	s.want(s.ended(run), members{"status": "cancelled", "resultJson.executionCancellation.state": "acknowledged"})
}

// Some pause comes after a run's result has left the adapter, and before Paperclip has recorded it.
func (s server) pausesAmongEndingRuns() {
	for range 6 {
		agent := s.hire(shell("true"))
		var issues []string
		for range 5 {
			issues = append(issues, s.assign(agent, fmt.Sprint("End soon ", len(issues), " ", agent)))
		}
		s.reaches(issues[2], "done")
		s.pause(agent)
		s.awaitIdle(agent)
	}
}

func (s server) storesNUL() {
	agent := s.hire(shell(`printf 'a\000b\377'; printf 'c\000' >&2`))
	for range 2 {
		run := s.ended(s.wake(agent))
		s.want(run, members{"status": "succeeded", "resultJson.stdout": "a\uFFFDb\uFFFD"})
		s.mentions(s.log(run.Get("id").Str, "stdout"), "a\uFFFDb")
	}
}

func (s server) takesLongThread() {
	agent := s.hire(shell(`wc -c < "$PAPERCLIP_CONTEXT_FILE"`, object{"closeIssueOnSuccess": true}))
	issue := s.api("POST /companies/:company/issues", object{"title": "Read the thread", "status": "backlog"}).
		Get("id").
		Str
	for range 2 {
		s.api("POST /issues/"+issue+"/comments", object{"body": strings.Repeat("A long comment. ", 24_000)})
	}
	s.api("PATCH /issues/"+issue, object{"status": "todo", "assigneeAgentId": agent})
	run := s.nthRun(agent, 1)
	s.want(run, members{"status": "succeeded"})
	if gjson.Parse(run.Get("resultJson.stdout").Str).Int() < 750_000 {
		s.Errorf("the context had only %s bytes", run.Get("resultJson.stdout").Str)
	}
}

func (s server) testsEnvironment() {
	for status, config := range map[string]object{
		"pass": {"command": "sh", "sandbox": true, "inheritEnv": false, "cwd": s.path("jobs/new")},
		"warn": {"command": "sh", "colour": 5},
		"fail": {"command": "no-such-tool"},
	} {
		s.want(s.api("POST /companies/:company/adapters/process/test-environment", object{"adapterConfig": config}),
			members{"status": status})
	}
}

func (s server) appliesPolicy() {
	policy := s.path("external-adapters/policy.json")
	s.must(os.WriteFile(policy, []byte(`{"allowCommands":["/usr/bin/printf"],"sandbox":true}`), 0o644))
	defer os.Remove(policy)
	s.want(s.run(object{"command": "printf", "args": "allowed"}),
		members{"status": "succeeded", "resultJson.stdout": "allowed"})
	s.want(s.run(object{"command": "true"}), members{"status": "failed", "errorCode": "policy_denied"})
}

func (s server) reloadsDuringRun() {
	resume := s.path("resume")
	s.must(syscall.Mkfifo(resume, 0o644))
	run, pids := s.startDaemon("cat " + resume)
	old := testbed.Ancestors(pids[0], s.process.Process.Pid)
	for range 3 {
		s.api("POST /adapters/process/reload", nil)
		s.want(s.run(shell("true")), members{"status": "succeeded"})
	}
	s.must(os.WriteFile(resume, []byte("resumed"), 0))
	s.mentions(s.ended(run).Get("resultJson.stdout").Str, "resumed")
	testbed.Until(s, "the old helpers to end",
		func() bool { return !testbed.AnyAlive(old...) && len(s.helpers(" serve")) == 1 })
}

func (s server) worksInBrowser(binDir string) {
	s.manage(binDir, "paperclip", "install", "--type", "process_plugin")
	screenshots, _ := filepath.Abs("../../../dist/screenshots")
	output, err := exec.Command("node", "browser.test.mjs", s.url, s.company, strings.Replace(s.copyETL("etl"), s.home, "~", 1), screenshots).
		CombinedOutput()
	s.Logf("%s", output)
	if err != nil {
		s.Error(err)
	}
	s.mentions(s.manage(binDir, "paperclip", "uninstall", "--force", "--type", "process_plugin"), "Nightly ETL")
}

func (s server) leavesNothing(signal syscall.Signal) {
	_, pids := s.startDaemon("wait")
	pids = append(pids, s.helpers("")...)
	s.stop(signal)
	testbed.Until(s, "every process to end", func() bool { return !testbed.AnyAlive(pids...) })
	for _, pattern := range []string{"tmp/paperclip-runs-*", "tmp/plugin*"} {
		if left, _ := filepath.Glob(s.path(pattern)); len(left) > 0 {
			s.Errorf("files are left: %v", left)
		}
	}
}
