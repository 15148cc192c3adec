//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// delegating is an agent that makes sub-tasks, and says so when it joins them.
func (s server) delegating(subtasks ...object) string {
	result, _ := json.Marshal(object{"summary": "Delegated.", "subtasks": subtasks})
	const line = `[ "$PAPERCLIP_WAKE_REASON" = issue_assigned ] && exec cat
echo Joined.; grep -o 'Did [A-Za-z]*' "$PAPERCLIP_CONTEXT_FILE" | sort -u
echo "Summaries: $(grep -o '"Did ' "$PAPERCLIP_SUBTASKS_FILE" | wc -l)."`
	return s.hire(shell(line, object{"stdin": string(result)}))
}

func (s server) children(issue string) gjson.Result {
	return s.api("GET /companies/:company/issues?parentId="+issue, nil)
}

func (s server) closesByDefault() {
	agent := s.hire(shell(`printf '%s\n' 'Wrote C:\new\report.'`))
	issue := s.assign(agent, "Run with no key")
	s.settles(agent, issue, "done", 1)
	s.comments(issue, `Wrote C:\new\report.`)

	agent = s.hire(shell(
		`curl -fsS -H "Authorization: Bearer $PAPERCLIP_API_KEY" -H "X-Paperclip-Run-Id: $PAPERCLIP_RUN_ID" --json '{"body":"Half way."}' \
		-o /dev/null "$PAPERCLIP_API_URL/api/issues/$PAPERCLIP_TASK_ID/comments"; printf '%s\n' 'More in C:\next.'`,
		object{"runOn": "task"},
	))
	issue = s.assign(agent, "Report by itself")
	s.comments(issue, "Half way.", "More in C:\\\u2060next.")
	s.nthRun(agent, 1)
	if s.api("GET /issues/"+issue, nil).Get("status").Str == "done" {
		s.Error("a task that its command commented on was closed")
	}
}

// joinsWithEverySummary reads Paperclip's own list. If two sub-tasks end together, that can lack the summary of one.
func (s server) joinsWithEverySummary() {
	helper := s.hireAs("In turn", shell(`echo "Did $PAPERCLIP_TASK_TITLE, as $PAPERCLIP_WAKE_REASON."`), oneAtATime)
	agent := s.delegating(object{"title": "North", "assigneeAgentId": helper},
		object{"title": "South", "assigneeAgentId": helper})
	issue := s.assign(agent, "Join two")
	s.settles(agent, issue, "done", 2)
	s.comments(issue, "Joined.\nDid North\nDid South")
	s.comments(s.children(issue).Get("0.id").Str, "as issue_assigned")
}

func (s server) startsManySubtasksTogether() {
	helper := s.hireAs("Two at a time", shell(`echo "Did it, as $PAPERCLIP_WAKE_REASON."`),
		object{"heartbeat": object{"maxConcurrentRuns": 2}})
	var subtasks []object
	for i := range 26 {
		subtasks = append(subtasks, object{"title": fmt.Sprint("Part ", i), "assigneeAgentId": helper})
	}
	agent := s.delegating(subtasks...)
	issue := s.assign(agent, "Join many")
	s.comments(issue, "Summaries: 26.")
	s.awaitIdle(agent) // Paperclip wakes it twice if the last two end together.
	s.want(s.api("GET /issues/"+issue+"/comments", nil), members{`#(body%"Joined.*")#|#`: "1"})
	s.reaches(issue, "done")
	s.want(s.children(issue), members{`#(status=="done")#|#`: "26"})
	s.comments(s.children(issue).Get("0.id").Str, "as issue_assigned")
	if runs := len(s.runsOf(helper)); runs != 26 {
		s.Errorf("the sub-tasks took %d runs", runs)
	}
}

// startsNoneOfManySubtasks has Paperclip refuse the last of a large set, which is for the agent that made the parent.
func (s server) startsNoneOfManySubtasks() {
	dir := s.mkdir("jobs/none-of-many")
	helper, top := s.hireAs("Idle", shell("touch ran", object{"cwd": dir}),
		object{"heartbeat": object{"maxConcurrentRuns": 2}}), s.delegating()
	subtasks := append(slices.Repeat([]object{{"title": "Part", "assigneeAgentId": helper}}, 16),
		object{"title": "Back up", "assigneeAgentId": top})
	result, _ := json.Marshal(
		object{"subtasks": []object{{"title": "Split it", "assigneeAgentId": s.delegating(subtasks...)}}})
	s.api("PATCH /agents/"+top, object{"adapterConfig": reports(string(result))})
	issue := s.assign(top, "Delegate in a circle")
	s.comments(issue, "Could not create sub-task 17 (Back up)")
	parent := s.children(issue).Get("0.id").Str
	testbed.Until(s, "the sub-tasks to be cancelled",
		func() bool { return s.children(parent).Get(`#(status=="cancelled")#|#`).Int() == 16 })
	if _, err := os.Stat(dir + "/ran"); err == nil {
		s.Error("a sub-task was started")
	}
}

func (s server) makesAllSubtasksOrNone() {
	helper := s.hire(shell("true"))
	agent := s.delegating(object{"title": "Fine", "assigneeAgentId": helper},
		object{"title": "Orphan", "assigneeAgentId": "00000000-0000-4000-8000-000000000000"})
	issue := s.assign(agent, "Delegate to nobody")
	s.want(s.nthRun(agent, 1), members{"errorCode": "delivery_failed"})
	s.settles(agent, issue, "blocked", 1)
	s.comments(issue, "sub-task 2 (Orphan)")
	s.want(s.children(issue), members{"#": "0"})
}

func (s server) waitsForStuckSubtasks() {
	helper := s.hire(shell("echo No such table. >&2; exit 1", object{"safeToRepeat": true}))
	agent := s.delegating(object{"title": "Doomed", "assigneeAgentId": helper}, object{"title": "Nobody's"})
	issue := s.assign(agent, "Wait for the stuck")
	s.comments(issue, "have no assignee", " failed.\n\nProcess exited with code 1: No such table.")
	s.settles(agent, issue, "blocked", 2)
	doomed, unassigned := s.children(issue).Get(`#(title=="Doomed").id`).Str,
		s.children(issue).Get(`#(title=="Nobody's").id`).Str
	s.settles(helper, doomed, "blocked", 1)
	s.want(s.api("GET /issues/"+unassigned, nil), members{"status": "todo", "assigneeAgentId": ""})

	s.api("PATCH /issues/"+doomed, object{"status": "done"})
	s.api("PATCH /issues/"+unassigned, object{"status": "cancelled"})
	s.comments(issue, "(Nobody's) is cancelled")
	s.settles(agent, issue, "blocked", 3)
	s.api("PATCH /issues/"+unassigned, object{"status": "todo"})
	s.api("PATCH /issues/"+unassigned, object{"status": "done"})
	s.settles(agent, issue, "done", 4)
	s.comments(issue, "Joined.")
}

func (s server) endsEndlessDelegation() {
	agent := s.hire(shell(`echo '{"subtasks":[{"title":"Again","assigneeAgentId":"'$PAPERCLIP_AGENT_ID'"}]}'`))
	issue := s.assign(agent, "Delegate for ever")
	testbed.Until(s, "a refusal", func() bool {
		return strings.Contains(s.api("GET /companies/:company/heartbeat-runs?agentId="+agent, nil).Raw, "delivery_failed")
	})
	if size := s.api("GET /issues/"+issue+"/cost-summary", nil).Get("issueCount").Int(); size > 6 {
		s.Errorf("the tree has %d tasks", size)
	}
}

func (s server) reviews() {
	author, reviewer := s.hire(shell("echo Written.")), s.hire(shell("echo Looks right."))
	issue := s.api("POST /companies/:company/issues", object{
		"title":           "Have it reviewed",
		"status":          "todo",
		"assigneeAgentId": author,
		"executionPolicy": object{
			"stages": []object{{"type": "review", "participants": []object{{"type": "agent", "agentId": reviewer}}}},
		},
	}).Get("id").Str
	s.want(s.nthRun(reviewer, 1), members{"status": "succeeded"})
	s.settles(reviewer, issue, "done", 1)
	s.settles(author, issue, "done", 1)
	s.comments(issue, "Written.", "Looks right.")
}

func (s server) runsNothingForAWithdrawnQuestion() {
	agent := s.hire(reports(`{"question":{"prompt":"Go\u0000on?","choices":[{"key":"yes"}]}}`))
	issue := s.assign(agent, "Ask in vain")
	s.settles(agent, issue, "in_review", 1)
	questions := "/issues/" + issue + "/interactions"
	s.api("POST "+questions+"/"+s.api("GET "+questions, nil).Get("0.id").Str+"/withdraw", object{})
	s.comments(issue, "has been withdrawn")
	s.settles(agent, issue, "blocked", 2)
}

func (s server) failsAfterItsLastRetry() {
	agent := s.hire(shell(`echo "Attempt $PAPERCLIP_ATTEMPT is down." >&2; exit 75`, object{"safeToRepeat": true}))
	issue := s.assign(agent, "Never get through")
	for attempt := range 3 {
		s.want(s.nthRun(agent, attempt+1), members{"status": "failed"})
	}
	s.settles(agent, issue, "blocked", 3)
	s.comments(issue, "Attempt 3 is down.")
	s.move(issue, "todo") // A hold would keep this from waking the agent.
	s.comments(issue, "Attempt 4 is down.")
}

// finishesForADeadHost holds a delivery at its first upload, and kills the host there.
func (s server) finishesForADeadHost(between *proxy) {
	dir := s.mkdir("jobs/dead-host")
	agent := s.hire(
		shell(awaitGo+`; echo rows > report.txt; echo '{"summary":"Loaded.","costUsd":0.07,"attachments":["report.txt"]}'`,
			object{"cwd": dir}),
	)
	issue := s.assign(agent, "Outlive the host")
	between.holds.Store(issue, func(*http.Request) {
		for _, pid := range s.helpers("serve") {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	})
	s.must(os.WriteFile(dir+"/go", nil, 0o644))
	s.want(s.nthRun(agent, 1), members{"status": "failed"})
	s.reaches(issue, "done")
	s.comments(issue, "Loaded.")
	s.want(s.api("GET /issues/"+issue+"/attachments", nil), members{"#": "1"})
	s.want(s.api("GET /agents/"+agent, nil), members{"spentMonthlyCents": "7"})
}

func (s server) stopsADelivery(binaries string, between *proxy) {
	dir := s.mkdir("jobs/stopped-delivery")
	agent := s.hire(shell(awaitGo+"; echo rows > report.txt", object{"cwd": dir, "attachments": "report.txt"}))
	issue := s.assign(agent, "Be stopped while uploading")
	between.holds.Store(issue,
		func(r *http.Request) { _, _ = s.cli(binaries, "stop", r.Header.Get("X-Paperclip-Run-Id")) })
	s.must(os.WriteFile(dir+"/go", nil, 0o644))
	s.want(s.nthRun(agent, 1), members{"errorCode": "delivery_failed"})
	s.reaches(issue, "blocked")
	s.comments(issue, "Could not attach report.txt", "an operator stopped it", "kept for a week")
}

// The sub-task ends after a wake has read it as open, and before that wake's run is over.
func (s server) joinsAfterAMergedWake(between *proxy) {
	agent := s.delegating(object{"title": "By hand"})
	issue := s.assign(agent, "Lose no wake")
	s.settles(agent, issue, "blocked", 1)
	child := s.children(issue).Get("0.id").Str
	finish := sync.OnceFunc(func() {
		_, _ = s.try("PATCH /issues/"+child, object{"status": "done"})
		testbed.Until(s, "the wake to be merged", func() bool {
			return s.api("GET /companies/:company/heartbeat-runs?agentId="+agent, nil).
				Get("0.contextSnapshot.wakeReason").
				Str == "issue_children_completed"
		})
	})
	between.onCall.Store(new(func(r *http.Request) {
		if r.Method == http.MethodPatch && strings.HasSuffix(r.URL.Path, issue) {
			finish()
		}
	}))
	defer between.onCall.Store(nil)
	s.api("POST /issues/"+issue+"/comments", object{"body": "How far is it?"})
	s.comments(issue, "1 of this task's 1 sub-tasks are not done", "Joined.")
	s.settles(agent, issue, "done", 3)
}
