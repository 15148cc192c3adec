//go:build e2e && linux

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// watcherTests are about what Paperclip sends no wake for, and about joins that must not get false data.
var watcherTests = map[string]func(server){
	"sub-tasks that cannot go on":       server.namesStuckSubtasks,
	"a cancelled run under continue":    slow(server.continuesPastACancelledRun),
	"a file that was left out":          server.joinsOnlyWithAllFiles,
	"a cancelled parent":                slow(server.cancelsUnstartedSubtasks),
	"a waiting parent loses its record": slow(server.joinsWithoutItsOwnRecord),
	"a delegation cycle":                server.refusesADelegationCycle,
	"a cost is found by its time":       server.findsACostByItsTime,
	"a cancelled run's cost is lost":    slow(server.billsALostCost),
	"a chat":                            server.repliesInAChat,
	"a second firing":                   server.keepsTheTurnThroughSubtasks,
}

func (s server) child(issue, title string) string {
	s.Helper()
	var id string
	testbed.Until(s, "the sub-task "+title, func() bool {
		id = s.children(issue).Get(`#(title=="` + title + `").id`).Str
		return id != ""
	})
	return id
}

func (s server) move(issue, status string) { s.api("PATCH /issues/"+issue, object{"status": status}) }

func (s server) awaitFile(path string) {
	s.Helper()
	testbed.Until(s, path, func() bool {
		_, err := os.Stat(path)
		return err == nil
	})
}

func (s server) awaitIdle(agent string) {
	s.Helper()
	testbed.Until(s, "the agent's runs to end", func() bool {
		return !slices.ContainsFunc(s.api("GET /companies/:company/heartbeat-runs?agentId="+agent, nil).Array(), isUnderWay)
	})
}

// untilGo is a command that notes its start, and ends once the file "go" exists.
func untilGo(dir string) object {
	return shell(`touch "started-$PAPERCLIP_TASK_TITLE"; until [ -e go ]; do sleep 0.2; done`, object{"cwd": dir})
}

var oneAtATime = object{"heartbeat": object{"maxConcurrentRuns": 1}}

func (s server) namesStuckSubtasks() {
	dir := s.mkdir("jobs/stuck")
	paused, picky := s.hireAs("Paused", untilGo(dir), oneAtATime),
		s.hire(shell("true", object{"runOn": []string{"manual"}}))
	failing := s.hire(
		shell(`echo 1 > "$PAPERCLIP_OUTPUT_DIR/half.csv"; echo '{"summary":"Half.","resultJson":{"rows":1}}'; exit 3`))
	parent := s.hire(delegates(object{"subtasks": []object{
		{"title": "Running", "assigneeAgentId": paused}, {"title": "Queued", "assigneeAgentId": paused},
		{"title": "Picky", "assigneeAgentId": picky}, {"title": "Failing", "assigneeAgentId": failing},
		{"title": "Hidden"}, {"title": "Cancelled"},
	}}, object{"cwd": dir, "inputs": "*.csv"}))
	issue := s.assign(parent, "Wait for all")
	hidden, cancelled := s.child(issue, "Hidden"), s.child(issue, "Cancelled")
	s.awaitFile(dir + "/started-Running")
	s.reaches(cancelled, "todo")
	s.api("POST /agents/"+paused+"/pause", nil)
	s.api("POST /agents/"+paused+"/resume", nil)
	s.api("PATCH /issues/"+hidden, object{"status": "done", "hiddenAt": time.Now().UTC().Format(time.RFC3339)})
	s.move(cancelled, "cancelled")
	s.comments(issue, "(Running) is blocked", "Paperclip holds it", "adapter-host paperclip retry ",
		"(Picky) is blocked: Nothing was run: the agent's runOn is [manual]", "(Cancelled) is cancelled")

	s.must(os.WriteFile(dir+"/go", nil, 0o644))
	s.move(s.child(issue, "Queued"), "todo")
	for _, title := range []string{"Running", "Picky", "Failing"} {
		s.move(s.child(issue, title), "done")
	}
	s.reaches(s.child(issue, "Queued"), "done")
	s.awaitIdle(parent)
	s.move(cancelled, "done") // Paperclip sends no wake for this.
	s.reaches(issue, "done")
	joined := gjson.Parse(s.read(dir + "/joined"))
	s.want(joined,
		members{"#.status": `["skipped","done","skipped","skipped","done","done"]`, "3.summary": "", "3.resultJson.rows": ""})
}

func (s server) continuesPastACancelledRun() {
	dir := s.mkdir("jobs/cancelled-run")
	worker := s.hire(untilGo(dir))
	subtasks := []object{{"title": "Cut", "assigneeAgentId": worker}, {"title": "Deleted"}}
	issue := s.assign(s.hire(delegates(object{"onSubtaskFailure": "continue", "subtasks": subtasks}, object{"cwd": dir})),
		"Go on")
	s.awaitFile(dir + "/started-Cut")
	s.reaches(s.child(issue, "Deleted"), "todo")
	s.api("POST /heartbeat-runs/"+s.runsOf(worker)[0]+"/cancel", nil)
	s.api("DELETE /issues/"+s.child(issue, "Deleted"), nil)
	s.reaches(issue, "done")
	s.want(gjson.Parse(s.read(dir+"/joined")), members{"#.status": `["failed","cancelled"]`})
}

func (s server) joinsOnlyWithAllFiles() {
	worker := s.hire(shell(`cd "$PAPERCLIP_OUTPUT_DIR"; touch empty.csv; truncate -s 11M "$PAPERCLIP_TASK_TITLE"`))
	joins := func(file string) (issue string) {
		return s.assign(
			s.hire(shell(`[ "$PAPERCLIP_SUBTASKS_FILE" ] || exec cat; cd "$PAPERCLIP_INPUTS_DIR"; echo "Joined" $(wc -c */*)`,
				object{
					"inputs": "*.csv",
					"stdin":  encoded(object{"subtasks": []object{{"title": file, "assigneeAgentId": worker}}}),
				})),
			"Join "+file,
		)
	}
	whole, lacking := joins("large.log"), joins("large.csv")
	s.comments(whole, "Joined 0 subtask-001/empty.csv")
	s.comments(lacking, "The command was not started", "could not attach large.csv")
	s.reaches(lacking, "blocked")
}

func (s server) cancelsUnstartedSubtasks() {
	dir := s.mkdir("jobs/orphans")
	worker := s.hireAs("Leaf", untilGo(dir), oneAtATime)
	middle := s.hire(delegates(object{"subtasks": []object{
		{"title": "First", "assigneeAgentId": worker}, {"title": "Second", "assigneeAgentId": worker}, {"title": "By hand"},
	}}))
	issue := s.assign(s.hire(delegates(object{"subtasks": []object{{"title": "Middle", "assigneeAgentId": middle}}})),
		"Top")
	above := s.child(issue, "Middle")
	second, byHand := s.child(above, "Second"), s.child(above, "By hand")
	s.awaitFile(dir + "/started-First")
	s.reaches(byHand, "todo")
	s.move(issue, "cancelled")
	s.must(os.WriteFile(dir+"/go", nil, 0o644))
	s.reaches(s.child(above, "First"), "done")
	for _, unstarted := range []string{second, byHand} {
		s.reaches(unstarted, "cancelled")
		s.comments(unstarted, "is cancelled. Move this task to Todo")
	}
	if _, err := os.Stat(dir + "/started-Second"); err == nil {
		s.Error("a sub-task started after its ancestor was cancelled")
	}
	s.awaitIdle(worker)
	s.move(second, "todo")
	s.reaches(second, "done")
}

func (s server) joinsWithoutItsOwnRecord() {
	for name, disturb := range map[string]func(issue, record string, config object){
		"lost":    func(_, record string, _ object) { s.must(os.Remove(record)) },
		"damaged": func(_, record string, _ object) { s.must(os.WriteFile(record, []byte(`{"v":1,"val`), 0o600)) },
		"reassigned": func(issue, _ string, config object) {
			next := s.hire(config)
			s.api("PATCH /issues/"+issue, object{"assigneeAgentId": next, "status": "todo"})
			s.nthRun(next, 1)
		},
	} {
		dir := s.mkdir("jobs/record-" + name)
		config := delegates(object{"onSubtaskFailure": "continue", "subtasks": []object{{"title": "A"}, {"title": "B"}}},
			object{"cwd": dir})
		parent := s.hire(config)
		issue := s.assign(parent, "Record "+name)
		record := s.path("external-adapters/runs/tasks/" + parent + "_" + issue + ".json")
		s.awaitFile(record)
		disturb(issue, record, config)
		s.move(s.child(issue, "A"), "cancelled")
		s.move(s.child(issue, "B"), "done")
		s.reaches(issue, "done")
		s.want(gjson.Parse(s.read(dir+"/joined")), members{"#.[title,status]": `[["A","cancelled"],["B","done"]]`})
		s.want(s.children(issue), members{"#": "2"})
	}
}

func (s server) keepsTheTurnThroughSubtasks() {
	// Each firing hands out the next number, once to itself and once to a person. Its join moves the cursor.
	agent := s.hireAs("Counter", shell(`read n < "$PAPERCLIP_STATE_FILE"; n=$((n + 1))
case $PAPERCLIP_TASK_TITLE in Own*) exit ;; esac
[ "$PAPERCLIP_SUBTASKS_FILE" ] && echo $n > "$PAPERCLIP_STATE_FILE" && exit
echo '{"subtasks":[{"title":"Own '$n'","assignee":"Counter"},{"title":"Batch '$n'"}]}'`, object{"state": true}), nil)
	routine := s.routine(agent, "Count {{label}}", "label", "")
	fire := func(label string) string {
		run := s.api("POST /routines/"+routine+"/run", object{"source": "api", "variables": object{"label": label}})
		return run.Get("linkedIssueId").Str
	}
	first := fire("first")
	s.reaches(s.child(first, "Own 1"), "done")
	s.awaitIdle(agent)
	second := fire("second")
	s.comments(second, "has this agent's state until it ends or fails")
	s.reaches(second, "blocked")
	s.awaitIdle(agent)
	s.move(s.child(first, "Batch 1"), "done")
	s.reaches(first, "done")
	s.reaches(s.child(second, "Own 2"), "done")
	s.move(s.child(second, "Batch 2"), "done")
	s.reaches(second, "done")
}

func (s server) repliesInAChat() {
	s.api("PATCH /instance/settings/experimental", object{"enableAgentChat": true})
	agent := s.hire(shell(`echo "You said $(grep -o 'number [0-9]' "$PAPERCLIP_TASK_FILE" | tail -1)."`))
	chat := s.api("POST /companies/:company/chats/"+agent, object{}).Get("id").Str
	for i := 1; i <= 2; i++ {
		s.api("POST /issues/"+chat+"/comments",
			object{"body": fmt.Sprint("Take number ", i), "clientRequestId": fmt.Sprintf("00000000-0000-4000-8000-%012d", i)})
		s.comments(chat, fmt.Sprint("You said number ", i))
		s.want(s.nthRun(agent, i), members{"status": "succeeded"})
	}
}

// refusesADelegationCycle has an agent split its own work twice, and delegate to a paused agent.
func (s server) refusesADelegationCycle() {
	splitter := s.hireAs("Splitter", reports(`{"subtasks":[{"title":"Half","assignee":"Splitter"}]}`), nil)
	s.comments(s.child(s.assign(splitter, "Whole"), "Half"), "Could not create sub-task 1", "409")
	paused := s.hire(shell("true"))
	s.api("POST /agents/"+paused+"/pause", nil)
	planner := s.hire(reports(encoded(object{"subtasks": []object{{"title": "Later", "assigneeAgentId": paused}}})))
	s.comments(s.assign(planner, "Give it to a paused agent"), "Could not create sub-task 1", "paused")
}

// waitsVisibly has two runs wait for a third's state. An operator stops one, and the host is killed under the other.
func (s server) waitsVisibly(binaries string) {
	dir := s.mkdir("jobs/waiting")
	config := untilGo(dir)
	config["state"], config["safeToRepeat"] = true, true
	agent := s.hire(config)
	first := s.assign(agent, "First")
	s.awaitFile(dir + "/started-First")
	stopped, lost := s.assign(agent, "Stopped"), s.assign(agent, "Lost")
	var listed gjson.Result
	testbed.Until(s, "both to be listed", func() bool {
		text, _ := s.cli(binaries, "ps", "--json")
		listed = gjson.Parse(text)
		return listed.Get(`#(progress%"Waiting for the agent*")#|#`).Int() == 2
	})
	s.manage(binaries, "stop", listed.Get(`#(taskId=="`+stopped+`").id`).Str)
	s.comments(stopped, "Cancelled before the run started: an operator stopped it")
	s.reaches(stopped, "blocked")

	for _, pid := range s.helpers("serve") {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	s.want(s.ended(listed.Get(`#(taskId=="`+lost+`").id`).Str), members{"errorCode": "spawn_failed"})
	s.reaches(first, "blocked")
	s.must(os.WriteFile(dir+"/go", nil, 0o644))
	s.reaches(lost, "done")
}

func (s server) yieldsToAReassignmentThatCrossesDone(between *proxy) {
	agent := s.hire(shell("echo Finished."))
	issue := s.api("POST /companies/:company/issues", object{"title": "Crossed", "status": "backlog", "assigneeAgentId": agent}).
		Get("id").
		Str
	var hasCrossed atomic.Bool
	between.onCall.Store(new(func(r *http.Request) {
		if r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, issue) && r.Header.Get("X-Paperclip-Run-Id") != "" &&
			!hasCrossed.Swap(true) {
			_, _ = s.try("PATCH /issues/"+issue, object{"assigneeAgentId": nil, "assigneeUserId": s.user})
		}
	}))
	defer between.onCall.Store(nil)
	s.move(issue, "todo")
	testbed.Until(s, "the task to be closed, and then opened again", func() bool {
		moves := s.api("GET /issues/"+issue+"/activity", nil).Get(`#(actorType=="agent")#.details.changes.status.to`)
		return moves.Raw == `["todo","done"]`
	})
	s.want(s.api("GET /issues/"+issue, nil), members{"status": "todo", "assigneeUserId": s.user})
}

// findsACostByItsTime is what a late bill relies on, to be sent only once.
func (s server) findsACostByItsTime() {
	agent, at := s.hire(shell("true")), time.Now().UTC().Truncate(time.Second).Add(-879*time.Millisecond)
	api := client.Client{URL: s.url, Key: s.key}
	s.api("POST /companies/:company/cost-events",
		object{"agentId": agent, "provider": "p", "model": "m", "costCents": 0, "occurredAt": at})
	for offset, want := range map[time.Duration]bool{0: true, time.Millisecond: false, -time.Millisecond: false} {
		if found, err := api.HasCost(s.Context(), s.company, agent, at.Add(offset)); err != nil || found != want {
			s.Errorf("%v from its time, found is %v: %v", offset, found, err)
		}
	}
}

func TestShortTokens(t *testing.T) {
	testbed.Slow(t)
	t.Parallel()
	s := newServer(t, "authenticated", func(s server) { s.env = append(s.env, "PAPERCLIP_AGENT_JWT_TTL_SECONDS=100") })
	s.signUp()
	s.manage(testbed.Binaries(t, "1.0.0"), "paperclip", "install")
	s = s.withCompany()
	dir := s.mkdir("jobs/long")
	long := s.hire(shell(`echo started >> starts
while curl -fsS -o /dev/null -H "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL/api/agents/me"; do sleep 1; done
echo 1 > "$PAPERCLIP_OUTPUT_DIR/rows.csv"; echo '{"summary":"Outlasted it.","costUsd":0.07}'`, object{"cwd": dir, "state": true}))
	issue := s.assign(
		s.hire(delegates(object{"subtasks": []object{{"title": "Long", "assigneeAgentId": long}, {"title": "Last"}}},
			object{"cwd": dir})),
		"Outlast a token",
	)
	child, last := s.child(issue, "Long"), s.child(issue, "Last")
	s.move(last, "cancelled")
	s.reaches(child, "done")
	s.comments(child, "token has expired", "Outlasted it.")
	s.want(s.api("GET /issues/"+child+"/attachments", nil), members{"#": "1"})
	s.want(s.api("GET /agents/"+long, nil), members{"spentMonthlyCents": "7"})
	if starts := s.read(dir + "/starts"); starts != "started\n" {
		t.Errorf("the starts are %q", starts)
	}
	// The parent's first token has expired too, and only the watcher can notice this.
	s.move(last, "done")
	s.reaches(issue, "done")
}

// sql runs statements in the server's database, and returns their rows.
func (s server) sql(statements string) string {
	s.Helper()
	address := fmt.Sprintf("postgres://paperclip:paperclip@127.0.0.1:%d/paperclip", s.databasePort)
	output, err := exec.Command("psql", address, "-At", "-v", "ON_ERROR_STOP=1", "-c", statements).CombinedOutput()
	if err != nil {
		s.Fatalf("%v: %s", err, output)
	}
	return strings.TrimSpace(string(output))
}

// billsALostCost has the database refuse a cancelled run's cost once, as it does in a deadlock.
func (s server) billsALostCost() {
	dir := s.mkdir("jobs/lost-cost")
	agent := s.hire(shell(`echo '{"costUsd":0.07}'; touch started; sleep 999`, object{"cwd": dir}))
	s.sql(fmt.Sprintf(`create sequence lost_costs;
create function lose_cost() returns trigger language plpgsql as
  $$ begin if nextval('lost_costs') = 1 then raise deadlock_detected; end if; return new; end $$;
create trigger lose_cost before insert on cost_events for each row when (new.agent_id = '%s') execute function lose_cost()`,
		agent))
	s.assign(agent, "Spend")
	s.awaitFile(dir + "/started")
	s.api("POST /heartbeat-runs/"+s.runsOf(agent)[0]+"/cancel", nil)
	testbed.Until(s, "the bill",
		func() bool { return s.api("GET /agents/"+agent, nil).Get("spentMonthlyCents").Int() == 7 })
}
