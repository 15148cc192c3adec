//go:build e2e && linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func (s server) keyOf(issue string) string {
	return s.api("GET /issues/"+issue, nil).Get("identifier").Str
}

func (s server) write(path, text string) string {
	s.must(os.WriteFile(path, []byte(text), 0o644))
	return path
}

// refuses runs a command that must fail.
func (s server) refuses(binaries string, args []string, mentions ...string) {
	s.Helper()
	output, err := s.cli(binaries, args...)
	if s.mentions(output, mentions...); err == nil {
		s.Errorf("%q succeeded: %s", args, output)
	}
}

// needs waits until "paperclip tasks" has the task in that state.
func (s server) needs(binaries, issue, state string) (listed gjson.Result) {
	s.Helper()
	testbed.Until(s, "the task to be listed as "+state, func() bool {
		output, _ := s.cli(binaries, "paperclip", "tasks", "--json")
		listed = gjson.Get(output, `#(id=="`+issue+`")`)
		return listed.Get("state").Str == state
	})
	return listed
}

// The commands are those that a person types, and the API is used only for what a person does on Paperclip's pages.
func TestTheMorningAfterInLocalMode(t *testing.T) {
	s, binaries := ownServer(t, "local_trusted"), testbed.Binaries(t, "1.0.0")
	s.manage(binaries, "paperclip", "install")
	s.handlesTheMorningAfter(binaries)
}

func (s server) handlesTheMorningAfter(binaries string) {
	var alerts atomic.Value
	alerts.Store("")
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		alerts.Store(alerts.Load().(string) + string(body) + "\n")
	}))
	defer webhook.Close()
	defer os.Remove(
		s.write(s.path("external-adapters/notify.json"), `{"version": 1, "url": "`+webhook.URL+`/made-up-secret"}`),
	)
	s.manage(binaries, "notify", "test")

	// The evening. The second day's export is missing, and the third is still loading when its worker is paused.
	dir := s.mkdir("jobs/morning")
	s.must(os.CopyFS(dir, os.DirFS("../../../examples/backfill")))
	script := s.read(dir + "/worker.sh")
	const waits = `while [ "$day" = 2030-01-03 ] && [ ! -e go ]; do touch started; sleep 0.2; done`
	script = strings.Replace(script, "\nfile=", "\n"+waits+"\nfile=", 1)
	s.write(dir+"/worker.sh", strings.Replace(script, "set -eu", "set -eu; BROKEN_DAY=2030-01-02", 1))
	s.write(dir+"/planner.py", strings.Replace(s.read(dir+"/planner.py"), `"30"`, `"3"`, 1))
	s.mentions(s.manage(binaries, "paperclip", "apply", "--company", s.company, dir+"/planner.json", dir+"/worker.json"),
		"Create Planner.", "Create Worker.")
	agents := s.api("GET /companies/:company/agents", nil)
	planner, worker := agents.Get(`#(name=="Planner").id`).Str, agents.Get(`#(name=="Worker").id`).Str
	issue := s.assign(planner, "Backfill <!channel> @here")
	broken, cut := s.child(issue, "Load 2030-01-02"), s.child(issue, "Load 2030-01-03")
	s.reaches(s.child(issue, "Load 2030-01-01"), "done")
	s.reaches(broken, "blocked")
	s.awaitFile(dir + "/started")
	s.api("POST /agents/"+worker+"/pause", nil)
	s.comments(issue, "Joined 2 orders of 1 days.")
	s.awaitIdle(planner)

	// The morning.
	key := s.keyOf(broken)
	testbed.Until(s, "the alert", func() bool { return strings.Contains(alerts.Load().(string), key) })
	_, last, _ := strings.Cut(alerts.Load().(string), "\n")
	s.want(gjson.Parse(last), members{"event": "failed", "task": key, "agent": "Worker"})
	s.mentions(last, "The source has no export for 2030-01-02", "/issues/"+key)
	s.comments(broken, "adapter-host paperclip retry "+key)
	s.want(s.needs(binaries, broken, "failed"),
		members{"task": key, "agent": "Worker", "next": "adapter-host paperclip retry " + key})
	s.mentions(s.needs(binaries, cut, "held").Get("cause").Str, "Its agent is paused.")
	s.mentions(s.manage(binaries, "paperclip", "status"), "Tasks that need a person",
		"A webhook is told of: failed, stuck", "Sandboxed in", "outlives a restart")
	s.mentions(s.manage(binaries, "logs", strings.ToLower(key)), "The source has no export")
	s.mentions(s.manage(binaries, "ps", "--agent", "worker", "--state", "failed", "--since", "1h"), key)
	s.refuses(binaries, []string{"run", dir + "/worker.json", "--like", key}, "The source has no export for 2030-01-02")
	s.write(dir+"/worker.sh", script)
	s.write(dir+"/go", "")
	s.mentions(s.manage(binaries, "run", dir+"/worker.json", "--like", key), "Loaded 2 orders of 2030-01-02")
	state := s.manage(binaries, "state", "show", "Planner")
	s.mentions(s.manage(binaries, "run", dir+"/planner.json", "--like", s.keyOf(issue)), "Joined 2 orders of 1 days",
		"is not saved")

	retry := []string{"paperclip", "retry", s.keyOf(issue)}
	s.refuses(binaries, retry, `its agent "Worker" is paused`)
	s.api("POST /agents/"+worker+"/resume", nil)
	s.mentions(s.manage(binaries, append(retry, "--dry-run")...), "Run "+key, "Run "+s.keyOf(cut), "Join "+s.keyOf(issue))
	s.want(s.children(issue), members{`#(status=="done")#|#`: "1"})
	if now := s.manage(binaries, "state", "show", "planner"); now != state {
		s.Errorf("the state has become %s", now)
	}
	s.manage(binaries, retry...)
	s.comments(issue, "Joined 6 orders of 3 days. The next backfill starts at 2030-01-04.")
	s.reaches(issue, "done")
	s.awaitIdle(planner)
	s.want(s.children(issue), members{"#.status": `["done","done","done"]`})
	s.mentions(s.manage(binaries, "state", "show", "Planner"), `{"next": "2030-01-04", "failed": []}`)
	s.refuses(binaries, []string{"state", "show", "Plannner"}, "did you mean Planner?")
	s.checkMetrics(s.manage(binaries, "metrics"), planner)
}

func (s server) checkMetrics(text, planner string) {
	s.mentions(text, `paperclip_adapter_last_success_timestamp_seconds{agent="Planner",agent_id="`+planner+`"} 1`,
		`paperclip_adapter_stuck_tasks{agent="Planner",agent_id="`+planner+`"} 0`)
	if testing.Short() {
		return
	}
	promtool := exec.Command(os.Getenv("PROMTOOL"), "check", "metrics")
	promtool.Stdin = strings.NewReader(text)
	if output, err := promtool.CombinedOutput(); err != nil {
		s.Errorf("promtool: %v: %s", err, output)
	}
}

func (s server) appliesFiles(binaries string) {
	const secret, plain = "made-up-value-of-the-vault", "made-up-plain-value"
	s.api("POST /companies/:company/secrets", object{"name": "Data API token", "value": secret})
	dir := s.mkdir("jobs/apply")
	file := func(name string, config object) string { return s.write(dir+"/"+name, "\ufeff"+encoded(config)+"\r\n") }
	apply := func(args ...string) []string {
		return append([]string{"paperclip", "apply", "--company", s.company}, args...)
	}
	config := shell(`echo "$PWD $N $PLAIN ${#TOKEN}"`,
		object{"name": "Loader", "timeoutSec": 60, "graceSec": 3, "Env": object{
			"N": 5, "PLAIN": plain, "TOKEN": object{"type": "secret_ref", "secretId": "data-api-token"},
		}})
	good := file("loader.json", config)
	for want, bad := range map[string]object{
		`must have the agent's "name"`:  shell("true"),
		"no-such-tool":                  {"name": "B", "command": "no-such-tool"},
		"did you mean Data API token?":  shell("true", object{"name": "B", "env": object{"T": object{"type": "secret_ref", "secretId": "Data API tokn"}}}),
		`"env.T" has ***REDACTED***`:    shell("true", object{"name": "B", "env": object{"T": object{"type": "plain", "value": "***REDACTED***"}}}),
		`names the agent "loader" too`:  shell("true", object{"name": "loader"}),
		"does not serve the type codex": {"name": "B", "adapterType": "codex_local", "adapterConfig": object{}},
	} {
		s.refuses(binaries, apply(good, file("bad.json", bad)), want)
	}
	s.refuses(binaries, []string{"paperclip", "apply", good}, "choose one with --company")
	said := s.manage(binaries, apply("--dry-run", good)...)
	s.want(s.api("GET /companies/:company/agents", nil), members{"#": "0"})
	said += s.manage(binaries, apply(good)...)
	agent := s.api("GET /companies/:company/agents", nil).Get("0.id").Str
	managed := s.api("GET /agents/"+agent, nil).Get("adapterConfig.instructionsFilePath").Str

	delete(config, "graceSec")
	config["timeoutSec"] = 90
	said += s.manage(binaries, apply(file("loader.json", config))...)
	s.mentions(said, "Create Loader.", "+ env.TOKEN", "Update Loader:", "~ timeoutSec: 90", "- graceSec")
	if strings.Contains(said, secret) || strings.Contains(said, plain) || strings.Contains(said, "~ env.TOKEN") ||
		managed == "" {
		s.Errorf("Paperclip's own key is %q, and apply said %s", managed, said)
	}
	s.want(s.api("GET /agents/"+agent, nil),
		members{"adapterConfig.instructionsFilePath": managed, "adapterConfig.graceSec": ""})
	s.want(s.ended(s.wake(agent)), members{"resultJson.stdout": fmt.Sprintln(dir, 5, plain, len(secret))})
}

func (s server) retriesAHeldTask(binaries string) {
	dir := s.mkdir("jobs/held")
	agent := s.hire(
		shell(`echo $PAPERCLIP_ATTEMPT >> attempts; [ -e fixed ] || exit 3; until [ -e go ]; do sleep 0.2; done`,
			object{"cwd": dir}),
	)
	issue := s.assign(agent, "Fail, and be moved")
	key := s.needs(binaries, issue, "failed").Get("task").Str
	testbed.Until(s, "the hold",
		func() bool { return s.api("GET /issues/"+issue, nil).Get("executionBlocker").IsObject() })
	s.move(issue, "todo") // Paperclip runs it again or adds a second hold, depending on whether its sweep has come.
	s.needs(binaries, issue, "failed")
	s.awaitIdle(agent)
	s.refuses(binaries, []string{"paperclip", "retry", key + "7"}, "there is no task", "did you mean")
	before := s.read(dir + "/attempts")
	s.write(dir+"/fixed", "")
	s.mentions(s.manage(binaries, "paperclip", "retry", key), "lift its hold", "Queued "+key)
	s.refuses(binaries, []string{"paperclip", "retry", key}, "is alive")
	s.write(dir+"/go", "")
	s.reaches(issue, "done")
	s.awaitIdle(agent)
	if attempts := s.read(dir + "/attempts"); attempts != before+fmt.Sprintln(strings.Count(before, "\n")+1) {
		s.Errorf("the attempts are %q", attempts)
	}

	asked := s.assign(s.hire(reports(`{"question":{"prompt":"Which region?"}}`)), "Ask")
	s.want(s.needs(binaries, asked, "asking"), members{"cause": "Which region?"})
}

func (s server) retriesAWaitingParent(binaries string) {
	dir := s.mkdir("jobs/waiting-parent")
	worker := s.hireAs("One by one", untilGo(dir), oneAtATime)
	parent := s.hire(delegates(
		object{"subtasks": []object{{"title": "A", "assigneeAgentId": worker}, {"title": "B", "assigneeAgentId": worker}}},
		object{"cwd": dir}))
	issue := s.assign(parent, "Wait for both")
	s.awaitFile(dir + "/started-A")
	s.reaches(s.child(issue, "B"), "todo")
	s.api("POST /agents/"+worker+"/pause", nil)
	s.needs(binaries, s.child(issue, "A"), "held")
	s.needs(binaries, s.child(issue, "B"), "held")
	s.api("POST /agents/"+worker+"/resume", nil)
	s.mentions(s.needs(binaries, issue, "stuck").Get("cause").Str, "It waits for")
	s.write(dir+"/go", "")
	s.manage(binaries, "paperclip", "retry", issue)
	s.reaches(issue, "done")
	s.want(gjson.Parse(s.read(dir+"/joined")), members{"#.status": `["done","done"]`})
}

// Each join adds one to the state. Repeating one must neither add twice, nor undo a later one.
func (s server) retriesAnOldJoin(binaries string) {
	worker := s.hire(shell("true"))
	agent := s.hire(shell(`[ "$PAPERCLIP_SUBTASKS_FILE" ] || exec cat; read n < "$PAPERCLIP_STATE_FILE"
echo $((n + 1)) > "$PAPERCLIP_STATE_FILE"; echo "Joined at $((n + 1)) in $PAPERCLIP_RUN_ID."`,
		object{"state": true, "stdin": encoded(object{"subtasks": []object{{"title": "Part", "assigneeAgentId": worker}}})}))
	joins := func(issue string, count int, state string) {
		s.Helper()
		testbed.Until(s, "the join", func() bool {
			return strings.Count(s.api("GET /issues/"+issue+"/comments", nil).Get("#.body").Raw, "Joined at") >= count
		})
		s.reaches(issue, "done")
		s.awaitIdle(agent)
		s.want(s.children(issue), members{"#": "1"})
		if got := s.manage(binaries, "state", "show", agent); got != state {
			s.Errorf("the state is %q, want %q", got, state)
		}
	}
	first := s.assign(agent, "First")
	joins(first, 1, "1\n")
	s.manage(binaries, "paperclip", "retry", first)
	joins(first, 2, "1\n")
	joins(s.assign(agent, "Second"), 1, "2\n")
	s.manage(binaries, "paperclip", "retry", first)
	joins(first, 3, "2\n")
	s.comments(first, "that state is kept")
}

func (s server) retriesByPolicy() {
	dir := s.mkdir("jobs/retry-key")
	issue := s.assign(s.hire(shell(`echo $PAPERCLIP_ATTEMPT >> attempts; sleep 999`, object{
		"cwd":          dir,
		"timeoutSec":   0.5,
		"safeToRepeat": true,
		"retry":        object{"attempts": 4, "delaySec": 0.5, "on": []string{"timeout"}},
	})), "Time out four times")
	s.comments(issue, "This was attempt 3.", "adapter-host paperclip retry")
	s.reaches(issue, "blocked")
	s.want(s.api("GET /issues/"+issue, nil), members{"executionBlocker": ""})
	if attempts := s.read(dir + "/attempts"); attempts != "1\n2\n3\n4\n" {
		s.Errorf("the attempts are %q", attempts)
	}
}

func BenchmarkTasksAmongTenThousand(b *testing.B) {
	s, binaries := newServer(b, "local_trusted").withCompany(), testbed.ShippedBinaries(b, "1.0.0")
	s.manage(binaries, "paperclip", "install")
	agent := s.hire(shell("exit 3"))
	for i := range 50 {
		s.assign(agent, fmt.Sprint("Fail ", i))
	}
	s.awaitIdle(agent)
	s.sql(fmt.Sprintf(`insert into issues (company_id, title, status, assignee_agent_id)
select '%s', 'Done ' || n, 'done', '%s' from generate_series(1, 9950) n; analyze`, s.company, agent))
	var times []time.Duration
	for b.Loop() {
		for range 7 {
			began := time.Now()
			output, _ := s.cli(binaries, "paperclip", "tasks", "--json")
			times = append(times, time.Since(began))
			s.want(gjson.Parse(output), members{"#": "50"})
		}
	}
	b.ReportMetric(testbed.MedianMS(times), "tasks-ms")
}
