//go:build e2e && linux

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// play is one scenario under way, with an agent of its own.
type play struct {
	server
	scenario
	proxy                    *proxy
	dir, agent, helper, task string
}

const (
	awaitGo = `until [ -e go ]; do sleep 0.2; done`
	playJob = `[ "$PAPERCLIP_TASK_TITLE" = Busy ] && { until [ -e free ]; do sleep 0.2; done; exit; }
		[ "$PAPERCLIP_TASK_TITLE" = Again ] && exec echo again >> starts
echo "$PAPERCLIP_WAKE_REASON/$PAPERCLIP_ATTEMPT/$PAPERCLIP_OUTCOME" >> starts; ` + awaitGo + `
		if mkdir first 2> /dev/null; then echo rows > report.txt; cat; else echo Again.; fi`
)

func newPlay(s server, c scenario, number int, between *proxy) *play {
	p := &play{
		server:   s,
		scenario: c,
		proxy:    between,
		dir:      s.mkdir(fmt.Sprint("jobs/", number, "-", strings.ReplaceAll(c.moment, " ", "-"))),
	}
	if c.delegates() {
		p.helper = s.hire(shell(
			`touch "$PAPERCLIP_TASK_TITLE"; until [ -e help ]; do sleep 0.2; done; echo Helped.; exit ${PAPERCLIP_PARAM_STATUS-0}`,
			object{"cwd": p.dir},
		))
	}
	result := `{"summary":"First.","costUsd":0.05,"attachments":["report.txt"]` + strings.ReplaceAll(endings[c.ending],
		"HELPER", p.helper) + "}"
	if c.moment == "full disk" { // A file that cannot be stored fails the run, and the harder case is a success.
		result = strings.Replace(result, `"report.txt"`, "", 1)
	}
	config := shell(playJob, object{"cwd": p.dir, "stdin": result, "safeToRepeat": c.hasKeys || c.ending == "tempfail"})
	if c.hasKeys {
		maps.Copy(config, once)
	}
	config["state"] = c.action == "fire again"
	if c.moment == "restart" {
		config["surviveRestart"], config["timeoutSec"] = true, 1200
	}
	p.agent = s.hireAs(fmt.Sprint("Agent ", number), config, object{"heartbeat": object{"maxConcurrentRuns": 1}})
	s.Cleanup(func() { p.touch("go", "free", "help") })
	return p
}

func (p *play) touch(names ...string) {
	for _, name := range names {
		p.must(os.WriteFile(filepath.Join(p.dir, name), nil, 0o644))
	}
}

func (p *play) starts() []string {
	text, _ := os.ReadFile(p.dir + "/starts")
	return strings.Fields(string(text))
}

func (p *play) create(title string) string {
	return p.api("POST /companies/:company/issues", object{"title": title, "status": "todo", "assigneeAgentId": p.agent, "allowDuplicate": true}).
		Get("id").
		Str
}

// perform calls awaitMoment for a moment that befalls the whole server.
func (p *play) perform(awaitMoment func()) {
	if p.moment == "queued" {
		p.create("Busy")
		p.until("the agent to be busy", func() bool { return strings.Contains(p.runs().Raw, `"running"`) })
	}
	p.task = p.create("Load the orders")
	defer p.explain()
	if p.moment != "queued" {
		p.until("the job to start", func() bool { return len(p.starts()) > 0 })
	}
	switch p.moment {
	case "restart", "full disk":
		awaitMoment()
	case "delivering":
		var isHeld atomic.Bool
		isDone := make(chan struct{})
		p.proxy.holds.Store(p.task, func(*http.Request) {
			isHeld.Store(true)
			<-isDone
		})
		p.touch("go")
		p.until("the delivery to start", isHeld.Load)
		defer p.check()
		defer close(isDone)
		p.act()
		return
	case "retry":
		p.touch("go")
		p.until("a retry", func() bool { return strings.Contains(p.runs().Raw, `"scheduled_retry"`) })
	case "finished":
		p.touch("go", "help")
		_, starts := p.expected() // A busy Paperclip queues the join's wake so late that the task seems to rest.
		p.until("the last start", func() bool { return len(p.starts()) >= len(starts) })
		p.rests()
	case "waiting":
		p.touch("go")
		p.rests()
	}
	p.act()
	p.check()
}

func (p *play) act() {
	if disturbances[p.action] != nil {
		p.disturb()
		return
	}
	task := "/issues/" + p.task
	switch p.action {
	case "comment":
		p.api("POST "+task+"/comments", object{"body": "Why is this so?"})
	case "cancel":
		p.api("PATCH "+task, object{"status": "cancelled"})
	case "move":
		p.api("PATCH "+task, object{"status": "backlog"})
	case "reassign":
		p.api("PATCH "+task, object{"assigneeAgentId": nil, "assigneeUserId": p.user})
	default:
		switch p.ending {
		case "question":
			p.answer(p.task, "yes")
		case "text":
			p.answer(p.task, "")
		default:
			p.api("POST "+task+"/interactions/"+p.api("GET "+task+"/interactions", nil).Get("0.id").Str+"/"+p.action,
				object{"reason": "The totals are off."})
		}
	}
}

// disturb acts on the task's own run while that runs, and otherwise on its sub-task One.
func (p *play) disturb() {
	agent, task := p.agent, p.task
	if p.moment == "waiting" && p.delegates() {
		agent, task = p.helper, p.child(p.task, "One")
		p.awaitFile(p.dir + "/One")
		p.awaitFile(p.dir + "/Two")
	}
	record := p.path("external-adapters/runs/tasks/" + p.agent + "_" + p.task + ".json")
	switch p.action {
	case "pause":
		p.api("POST /agents/"+agent+"/pause", nil)
		p.api("POST /agents/"+agent+"/resume", nil)
	case "cancel run":
		p.api("POST /heartbeat-runs/"+p.api("GET /issues/"+task, nil).Get("executionRunId").Str+"/cancel", nil)
	case "fire again":
		p.create("Again")
	case "hide":
		p.api("PATCH /issues/"+task, object{"hiddenAt": time.Now().UTC().Format(time.RFC3339)})
	case "delete":
		p.api("DELETE /issues/"+task, nil)
	case "lose record":
		p.must(os.Remove(record))
	case "damage record":
		p.must(os.WriteFile(record, []byte(`{"v":1,"val`), 0o600))
	}
}

// obstacle returns what the parent must say of a sub-task that keeps it from joining, or nothing.
func (p *play) obstacle() string {
	if p.ending != "subtasks" || p.moment != "waiting" {
		return ""
	}
	return map[string]string{"pause": "(One) is blocked", "cancel run": "(One) is blocked", "delete": "was deleted"}[p.action]
}

// isCutShort is true when Paperclip cancels the task's first run.
func (p *play) isCutShort() bool {
	return slices.Contains([]string{"cancel", "reassign", "pause", "cancel run"}, p.action) &&
		(p.moment == "running" || p.moment == "delivering")
}

// until looks seldom, because many scenarios share the server.
func (p *play) until(what string, holds func() bool) {
	p.Helper()
	testbed.Until(p, what, func() bool {
		time.Sleep(4 * pollPause)
		return holds()
	})
}

func (p *play) runs() gjson.Result {
	return p.api("GET /companies/:company/heartbeat-runs?agentId="+p.agent, nil)
}

// rests waits until nothing is under way for the task, twice in a row, because Paperclip queues some wakes a moment
// late.
func (p *play) rests() {
	p.Helper()
	_, err := os.Stat(p.dir + "/help")
	calm := 0
	p.until("the task to rest", func() bool {
		isBusy := len(p.deliveries("*"+p.task)) > 0 || slices.ContainsFunc(p.runs().Array(), isUnderWay) ||
			p.api("GET /agents/"+p.agent, nil).Get("status").Str == "running"
		if p.helper != "" && err == nil {
			children := p.api("GET /companies/:company/issues?parentId="+p.task, nil).Raw
			isBusy = isBusy || strings.Contains(children, `"status":"todo"`) ||
				strings.Contains(children, `"status":"in_progress"`)
		}
		calm++
		if isBusy {
			calm = 0
		}
		return calm > 2
	})
}

// expected returns the status that is true, and how the command should have been started.
func (p *play) expected() (status string, starts []string) {
	const first = "issue_assigned/1/"
	second := map[string]string{"tempfail": "issue_assigned/2/", "subtasks": "issue_children_completed/1/", "continue": "issue_children_completed/1/"}[p.ending]
	status = map[string]string{"failure": "blocked", "invalid": "blocked", "question": "in_review", "text": "in_review", "review": "in_review"}[p.ending]
	interferes := p.action == "cancel" || p.action == "move" || p.action == "reassign"
	switch {
	case p.action == "accept" && p.ending != "review":
		status, second = "done", "issue_commented/1/answered"
	case p.action == "accept":
		status = "done"
	case p.action == "reject":
		second = "issue_commented/1/rejected"
	case p.moment == "restart" && second != "": // Paperclip holds the task of a run that it lost.
		status, second = "blocked", ""
	case p.obstacle() != "", p.isCutShort() && !interferes:
		status, second = "blocked", ""
	case p.action == "fire again" && status != "in_review": // The second firing waits until the first ends or fails.
		second += " again"
	}
	if interferes && p.moment != "finished" {
		second = ""
	}
	starts = strings.Fields(first + " " + second)
	if interferes && p.moment == "queued" {
		starts = nil
	}
	return cmp.Or(map[string]string{"cancel": "cancelled", "move": "backlog"}[p.action], status, "done"), starts
}

// explain logs how a scenario that has failed stands.
func (p *play) explain() {
	if !p.Failed() {
		return
	}
	p.Logf("agent: %s\ndeliveries: %s\nruns: %s\nactivity: %s\ncomments: %s",
		p.api("GET /agents/"+p.agent, nil).Get("status"), p.deliveries("*"+p.task),
		p.runs().Get("#.[status,contextSnapshot.wakeReason,error,startedAt,finishedAt]|@reverse"),
		p.api("GET /issues/"+p.task+"/activity", nil).
			Get("#.[actorType,action,details.status,details.source]|@reverse"), p.comments())
}

func (p *play) comments() string {
	return fmt.Sprint(p.api("GET /issues/"+p.task+"/comments", nil).Get("#.body").Value())
}

func (p *play) check() {
	p.touch("go", "free", "help")
	status, starts := p.expected()
	if disturbances[p.action] != nil { // Only the watcher may be at work.
		p.until("the starts and the comment", func() bool {
			return len(p.starts()) >= len(starts) && strings.Contains(p.comments(), p.obstacle())
		})
	}
	if p.isCutShort() && disturbances[p.action] != nil { // Paperclip does that in its next sweep.
		p.until("the block", func() bool { return p.api("GET /issues/"+p.task, nil).Get("status").Str != "in_progress" })
	}
	p.rests()
	task, comments := p.api("GET /issues/"+p.task, nil), p.comments()
	got := task.Get("status").Str
	switch {
	case p.action == "reassign":
		if task.Get("assigneeUserId").Str != p.user || got == "done" && p.moment != "finished" {
			p.Errorf("the reassigned task is %s, with %s", got, task.Get("[assigneeUserId,assigneeAgentId]"))
		}
	case got == "todo" && status == "blocked" && p.action == "comment" && task.Get("executionBlocker").IsObject():
		// Paperclip reopens a held task for a comment, and wakes nobody. The page shows the hold.
	case got == "blocked" && status == "backlog" && (p.moment == "restart" || p.moment == "finished") &&
		p.wasHeldAfterDelivery():
		p.Log("Paperclip blocked the task for its lost or failed run, when the delivery was over")
	case got != status:
		p.Errorf("the task is %s, want %s", got, status)
	case got == "in_review" && !strings.Contains(p.api("GET /issues/"+p.task+"/interactions", nil).Raw, `"pending"`):
		p.Error("the task is in review, and nobody is asked")
	}
	if !slices.Equal(p.starts(), starts) {
		p.Errorf("the command was started as %q, want %q", p.starts(), starts)
	}
	if p.isCutShort() || starts == nil {
		return
	}
	p.mentions(comments,
		map[string]string{"failure": "ledger is locked", "tempfail": "ledger is locked", "invalid": "subtasks[0]"}[p.ending])
	if count := strings.Count(comments, "First."); count != 1 {
		p.Errorf("the summary was posted %d times", count)
	}
	if files := p.api("GET /issues/"+p.task+"/attachments", nil).
		Get("#").
		Int(); files != 1 &&
		(files > 1 || !strings.Contains(comments, "Could not attach") && p.moment != "full disk") {
		p.Errorf("the task has %d files", files)
	}
	p.want(p.api("GET /agents/"+p.agent, nil), members{"spentMonthlyCents": "5"})
	p.checkSubtasks()
}

// checkSubtasks shows that none was made twice, and that those which nobody disturbed have ended as they should.
func (p *play) checkSubtasks() {
	children := p.api("GET /companies/:company/issues?parentId="+p.task, nil)
	want := map[string]string{"One": "done", "Two": "done"}
	if p.ending == "continue" {
		want["One"] = "blocked"
	}
	wasDisturbed := slices.Contains([]string{"pause", "cancel run", "cancel"}, p.action)
	for _, child := range children.Array() {
		title, status := child.Get("title").Str, child.Get("status").Str
		if want[title] == "" || status != want[title] && (!wasDisturbed || status != "blocked" && status != "cancelled") {
			p.Errorf("the sub-tasks are %s", children.Get("#.[title,status]"))
		}
		delete(want, title)
	}
}

func (p *play) wasHeldAfterDelivery() bool {
	activity := p.api("GET /issues/"+p.task+"/activity", nil)
	held := activity.Get(`#(action=="issue.execution_recovery_settled").createdAt`)
	return held.Exists() && held.Time().After(activity.Get(`#(actorType=="agent").createdAt`).Time())
}
