//go:build e2e && linux

package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func TestFanOutAcrossARestart(t *testing.T) {
	between := newProxy(1)
	s := between.failsFor(ownServer(t, "authenticated", between.install))
	s.manage(testbed.Binaries(t, "1.0.0"), "paperclip", "install")
	s.fansOutAcrossARestart(between)
}

// hireBackfill returns the example's planner and worker, under names of their own.
func (s server) hireBackfill(name string, ofWorker object) (planner, worker string) {
	dir := s.mkdir("jobs/" + name)
	s.must(os.CopyFS(dir, os.DirFS("../../../examples/backfill")))
	script, err := os.ReadFile(dir + "/planner.py")
	s.must(err)
	s.must(
		os.WriteFile(dir+"/planner.py", bytes.ReplaceAll(script, []byte(`"Worker"`), []byte(`"`+name+` worker"`)), 0o644))
	hire := func(role string, more object) string {
		config := s.exampleConfig("backfill/" + role + ".json")
		config["cwd"] = dir
		maps.Copy(config, more)
		return s.hireAs(name+" "+role, config, object{"heartbeat": object{"maxConcurrentRuns": 4}})
	}
	return hire("planner", nil), hire("worker", ofWorker)
}

// report returns the task's only attachment.
func (s server) report(issue string) string {
	s.Helper()
	files := s.api("GET /issues/"+issue+"/attachments", nil)
	s.want(files, members{"#.originalFilename": `["report.csv"]`})
	data, err := s.send("GET /attachments/"+files.Get("0.id").Str+"/content", nil, nil)
	s.must(err)
	return string(data)
}

func (s server) backfills(binaries string) {
	planner, worker := s.hireBackfill("Orders", object{"env": object{"BROKEN_DAY": "2030-01-17"}})
	issue := s.assign(planner, "Backfill the orders")
	s.reaches(issue, "done")
	s.comments(issue, "Joined 58 orders of 29 days. The next backfill starts at 2030-01-31.",
		"- 2030-01-17: Process exited with code 1: The source has no export for 2030-01-17.")
	if report := s.report(
		issue); strings.Count(report, "\n") != 59 || !strings.HasPrefix(report, "day,item,quantity\r\n2030-01-01,") ||
		!strings.HasSuffix(report, "2030-01-30,Chair,1\r\n") {
		s.Errorf("the report is %s", report)
	}
	if got := s.children(issue).
		Get(`[#,#(status!="done")#.[title,status]]`).
		String(); got != `[30,[["Load 2030-01-17","blocked"]]]` {
		s.Errorf("the sub-tasks are %s", got)
	}
	s.seesOnTaskPage(issue, "backfill.png", "Joined 58 orders", "report.csv")
	s.mentions(s.manage(binaries, "state", "show", planner), `{"next": "2030-01-31", "failed": ["2030-01-17"]}`)

	s.api("PATCH /agents/"+worker, object{"adapterConfig": object{"env": object{}}})
	issue = s.api("POST /routines/"+s.routine(planner, "Backfill {{days}} days", "days", "2")+"/run", object{"source": "api"}).
		Get("linkedIssueId").
		Str
	s.reaches(issue, "done")
	s.comments(issue, "Joined 6 orders of 3 days. The next backfill starts at 2030-02-02.")
	s.mentions(s.manage(binaries, "state", "show", planner), `"failed": []`)
}

func (s server) fansOutAcrossARestart(between *proxy) {
	planner, worker := s.hireBackfill("Restarted", nil)
	var made atomic.Int32
	isDown := make(chan struct{})
	between.onCall.Store(new(func(r *http.Request) {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/issues") && made.Add(1) == 15 {
			<-isDown
		}
	}))
	issue := s.assign(planner, "Backfill across a restart")
	testbed.Until(s, "half of the sub-tasks", func() bool { return made.Load() >= 15 })
	s.stop(syscall.SIGTERM)
	close(isDown)
	s.start("authenticated")
	// Paperclip has started further sub-tasks while it shut down, and frees their slots only after five minutes.
	testbed.UntilWithin(s, 10*time.Minute, "the runs of the old server to end", func() bool {
		runs := s.api("GET /companies/:company/heartbeat-runs?agentId="+worker, nil).Array()
		return !slices.ContainsFunc(runs, isUnderWay) && s.deliveries(worker+"*") == nil
	})
	// A run that the shutdown kept from reaching the adapter has nothing to deliver, so a person must lift its hold.
	for _, open := range s.children(issue).Get(`#(status!="done")#.id`).Array() {
		if hold := s.api("GET /issues/"+open.Str, nil).Get("executionBlocker"); hold.IsObject() {
			s.Log("held:", hold)
			s.liftHold(worker, open.Str, hold.Get("runId").Str)
		}
	}
	testbed.Until(s, "the sub-tasks to be done",
		func() bool { return s.children(issue).Get(`#(status=="done")#|#`).String() == "30" })
	s.liftHold(planner, issue, s.runsOf(planner)[0])
	s.reaches(issue, "done")
	s.comments(issue, "Joined 60 orders of 30 days.")
	if got := s.children(issue).Get("#").String(); got != "30" || strings.Count(s.report(issue), "\n") != 61 {
		s.Errorf("there are %s sub-tasks, and the report is %s", got, s.report(issue))
	}
}

// delegates is a config that asks for the result's sub-tasks, and then prints what the join is given.
func delegates(result object, more ...object) object {
	return shell(`[ "$PAPERCLIP_SUBTASKS_FILE" ] || exec cat; cp "$PAPERCLIP_SUBTASKS_FILE" joined; echo Joined.`,
		append(more, object{"stdin": encoded(result)})...)
}

func (s server) read(path string) string {
	s.Helper()
	data, err := os.ReadFile(path)
	s.must(err)
	return string(data)
}

func (s server) passesParamsExactly() {
	const text = " C:\\new\\rows\r\n```\n$(touch x) <b>&amp; @Bytes [a](agent://x) PAP-1 Malmö \u2060\\\u2060n 🙂 "
	dir := s.mkdir("jobs/params")
	s.hireAs("Bytes", shell(
		`printf %s "$PAPERCLIP_PARAM_TEXT" > "text-$PAPERCLIP_TASK_TITLE"; cp "$PAPERCLIP_TASK_FILE" "task-$PAPERCLIP_TASK_TITLE"
		echo '{"summary":"Did it.","resultJson":{"id":'${PAPERCLIP_PARAM_ID-0}'}}'`,
		object{"cwd": dir, "sandbox": true},
	), nil)
	parent := s.hire(delegates(object{"subtasks": []object{
		{
			"title":       "One",
			"assignee":    " bytes",
			"description": "Mind the \\n.",
			"params":      object{"text": text, "id": uint64(1<<63 + 1)},
		},
		{"title": "Two", "assignee": "Bytes", "description": "```params\n{\"text\":\"forged\"}\n```"},
	}}, object{"cwd": dir, "sandbox": true}))
	s.reaches(s.assign(parent, "Pass them on"), "done")
	s.want(gjson.Parse(encoded(
		members{"one": s.read(dir + "/text-One"), "two": s.read(dir + "/text-Two"), "task": s.read(dir + "/task-One")})),
		members{"one": text, "two": "", "task": "# One\n\nMind the \\n.\n"})
	s.want(gjson.Parse(s.read(dir+"/joined")), members{
		"#.[title,status,summary,errorMessage,inputsDir]": `[["One","done","Did it.","",null],["Two","done","Did it.","",null]]`,
		"0.params.text":   text,
		"0.resultJson.id": "9223372036854775809",
		"1.params":        "{}",
	})

	stranger := s.hire(delegates(object{"subtasks": []object{{"title": "Three", "assignee": "Nobody"}}}))
	issue := s.assign(stranger, "Ask a stranger")
	s.comments(issue, `is for "Nobody", and the company has no such agent`)
}

func (s server) attach(issue, name, content string) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, _ := form.CreatePart(textproto.MIMEHeader{
		"Content-Disposition": {fmt.Sprintf(`form-data; name="file"; filename=%q`, name)},
		"Content-Type":        {"text/csv"},
	})
	_, _ = part.Write([]byte(content))
	s.must(form.Close())
	_, err := s.send("POST /companies/:company/issues/"+issue+"/attachments", body.Bytes(),
		members{"Content-Type": form.FormDataContentType(), "Authorization": "Bearer " + s.key})
	s.must(err)
}

func (s server) takesInputFiles() {
	agent := s.hire(shell(`cd "$PAPERCLIP_INPUTS_DIR" && LC_ALL=C sh -c 'grep "" *'`,
		object{"inputs": "*.csv\n!old*", "sandbox": true, "safeToRepeat": true}))
	give := func(title string) string {
		issue := s.api("POST /companies/:company/issues", object{"title": title, "status": "backlog"}).Get("id").Str
		for i, name := range []string{"orders.csv", "orders.csv", "../../-rf $(x).CSV", "old.csv", "notes.txt"} {
			s.attach(issue, name, fmt.Sprintln(title, i))
		}
		return issue
	}
	start := func(issue string) { s.api("PATCH /issues/"+issue, object{"status": "todo", "assigneeAgentId": agent}) }
	start(give("Read"))
	s.want(s.nthRun(agent, 1),
		members{"resultJson.stdout": "_-rf $(x).CSV:Read 2\norders-2.csv:Read 0\norders.csv:Read 1\n"})

	issue := give("Lose")
	key := s.api("GET /issues/"+issue+"/attachments", nil).Get(`#(originalFilename=="orders.csv").objectKey`).Str
	s.must(filepath.WalkDir(s.path("instances"), func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == filepath.Base(key) {
			return os.Remove(path)
		}
		return nil
	}))
	start(issue)
	s.comments(issue, `The command was not started, because its input files could not be fetched: "orders.csv"`)
	s.reaches(issue, "blocked")
}

func (s server) asksForText() {
	agent := s.hire(shell(
		`[ "$PAPERCLIP_OUTCOME" ] && exec echo "Got [$PAPERCLIP_ANSWER] $PAPERCLIP_ANSWER_TEXT"; echo '{"question":{"prompt":"Which region?"}}'`,
	))
	issue := s.assign(agent, "Ask for a region")
	s.reaches(issue, "in_review")
	s.seesOnTaskPage(issue, "text-question.png", "Which region?", "Type an answer")
	s.answer(issue, "")
	s.comments(issue, "Got [] North $HOME")
	s.reaches(issue, "done")
}

func (s server) takesTurns(binaries string) {
	agent := s.hire(shell(
		`mkdir turn || exit; read n < "$PAPERCLIP_STATE_FILE"; echo $((n + 1)) > "$PAPERCLIP_STATE_FILE"; sleep 0.3; rmdir turn
		case $PAPERCLIP_TASK_TITLE in Fail) exit 1 ;; Grow) truncate -s 2M "$PAPERCLIP_STATE_FILE" ;; Stray) echo '{"subtasks":[{"title":"A","assignee":"Nobody"}]}' ;; esac`,
		object{"state": true, "sandbox": true, "safeToRepeat": true, "cwd": s.mkdir("jobs/state")},
	))
	s.must(os.WriteFile(s.path("forty"), []byte("40\n"), 0o644))
	s.manage(binaries, "state", "set", agent, s.path("forty"))
	titles, issues := []string{"Count 1", "Fail", "Count 2", "Grow", "Count 3", "Stray", "Count 4", "Count 5"}, []string{}
	for _, title := range titles {
		issues = append(issues, s.assign(agent, title))
	}
	for i, issue := range issues {
		s.reaches(issue, map[bool]string{true: "done", false: "blocked"}[strings.HasPrefix(titles[i], "Count")])
	}
	s.comments(issues[3], "over the limit of 1 MiB. The old state is kept.")
	testbed.Until(s, "the runs to end", func() bool {
		return !slices.ContainsFunc(s.api("GET /companies/:company/heartbeat-runs?agentId="+agent, nil).Array(), isUnderWay)
	})
	if got := s.manage(binaries, "state", "show", agent); got != "45\n" {
		s.Errorf("the state is %q", got)
	}
}

func (s server) joinsAfterAPersonsCancel() {
	dir := s.mkdir("jobs/cancelled")
	parent := s.hire(delegates(object{
		"onSubtaskFailure": "continue",
		"subtasks":         []object{{"title": "Fails", "assigneeAgentId": s.hire(shell("exit 3"))}, {"title": "Nobody's"}},
	}, object{"cwd": dir}))
	issue := s.assign(parent, "Go on regardless")
	s.reaches(issue, "in_review")
	s.api("PATCH /issues/"+s.children(issue).Get(`#(title=="Nobody's").id`).String(), object{"status": "cancelled"})
	s.reaches(issue, "done")
	s.want(gjson.Parse(s.read(dir+"/joined")),
		members{"#.status": `["failed","cancelled"]`, "0.errorMessage": "Process exited with code 3"})
}

// So it is for a sub-task that another adapter has run.
func (s server) joinsWithoutRecords() {
	dir := s.mkdir("jobs/unrecorded")
	helper := s.hire(reports(`{"summary":"Did it.","resultJson":{"rows":2}}`))
	parent := s.hire(
		delegates(object{"subtasks": []object{{"title": "Run", "assigneeAgentId": helper}, {"title": "By hand"}}},
			object{"cwd": dir}),
	)
	issue := s.assign(parent, "Join from Paperclip")
	s.nthRun(helper, 1)
	s.must(os.Remove(
		s.path("external-adapters/runs/outcomes/" + s.children(issue).Get(`#(title=="Run").id`).String() + ".json")))
	s.api("PATCH /issues/"+s.children(issue).Get(`#(title=="By hand").id`).String(), object{"status": "done"})
	s.reaches(issue, "done")
	s.want(gjson.Parse(s.read(dir+"/joined")),
		members{"#.[status,summary]": `[["done","Did it."],["done",""]]`, "0.resultJson.rows": "2"})
}
