//go:build e2e && linux

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// gatewayTests are about what a confined job can gain through the API, and about what an agent is told.
var gatewayTests = map[string]func(server){
	"the gateway":              server.judgesWhatACallWouldDo,
	"the skill's routes":       server.judgesTheSkillsRoutes,
	"overrides":                server.keepsConfinementUnderOverrides,
	"only a person answers":    server.letsOnlyAPersonAnswer,
	"every comment is passed":  server.passesEveryComment,
	"a reviewer's request":     server.passesAReviewersRequest,
	"a task that asks to plan": server.respectsTheWorkMode,
}

// callsJob makes the calls of its input, one on each line, and prints the status and the body of each answer.
const callsJob = `import os, re, sys, urllib.request as u
last = ""
for line in sys.stdin:
    for name in "TASK_ID", "RUN_ID", "AGENT_ID", "COMPANY_ID": line = line.replace(name, os.environ["PAPERCLIP_" + name])
    method, path, *body = line.replace("LAST_ID", last).split(None, 2)
    request = u.Request(os.environ["PAPERCLIP_API_URL"] + "/api" + path, body[0].encode() if body else None, method=method,
        headers={"Authorization": "Bearer " + os.environ["PAPERCLIP_API_KEY"], "Content-Type": "application/json",
                 "X-Paperclip-Run-Id": os.environ["PAPERCLIP_RUN_ID"]})
    try: answer = u.urlopen(request)
    except u.HTTPError as refusal: answer = refusal
    text = answer.read().decode().replace("\n", " ")
    last = (re.findall('"id":"([^"]*)', text) or [last])[0]
    print(answer.status, text, file=open("answers", "a"))`

// callConfined makes calls such as `PATCH /issues/TASK_ID {}` in a sandboxed run of the task, and returns the answers.
func (s server) callConfined(agent, task string, calls []string) []string {
	dir := s.mkdir("jobs/calls-" + task)
	s.api("PATCH /agents/"+agent, object{"adapterConfig": object{
		"command": "python3", "args": []string{"-c", callsJob}, "shell": false, "stdin": strings.Join(calls, "\n"),
		"cwd": dir, "sandbox": true, "runOn": "task",
	}})
	s.move(task, "todo")
	s.want(s.nthRun(agent, 1), members{"error": ""})
	s.pause(agent)
	answers := strings.Split(strings.TrimSpace(s.read(dir+"/answers")), "\n")
	if len(answers) != len(calls) {
		s.Fatalf("%d calls had %d answers", len(calls), len(answers))
	}
	return answers
}

func (s server) backlog(title string, fields object) string {
	s.Helper()
	task := object{"title": title, "status": "backlog"}
	maps.Copy(task, fields)
	return s.api("POST /companies/:company/issues", task).Get("id").Str
}

func isRefusedByGateway(answer string) bool {
	return strings.Contains(answer, "A confined command may not")
}

func (s server) judgesWhatACallWouldDo() {
	const private = "the-value-that-others-keep"
	project := func(name string) string {
		return s.api("POST /companies/:company/projects", object{"name": name, "env": object{"REGION": private}}).
			Get("id").
			Str
	}
	ours, theirs := project("Ours"), project("Theirs")
	me := s.hireAs("Confined", shell("true"), oneAtATime)
	other := s.hire(shell(`echo $REGION; echo '{"summary":"Loaded."}'`, object{"env": object{"REGION": private}}))
	s.move(s.backlog("Theirs", object{"projectId": theirs, "assigneeAgentId": other}), "todo")
	othersRun := s.nthRun(other, 1).Get("id").Str
	open := s.backlog("Open to anyone", object{"projectId": ours})
	question := s.api("POST /issues/"+open+"/interactions",
		object{"kind": "request_confirmation", "payload": object{"version": 1, "prompt": "Sure?"}})
	routine := s.api("POST /companies/:company/routines", object{
		"title":           "Nightly",
		"projectId":       ours,
		"assigneeAgentId": other,
		"env":             object{"REGION": private},
	}).Get("id").Str
	far := s.backlog("Far", object{"projectId": theirs})
	file, err := s.send("POST /companies/:company/issues/"+far+"/attachments", []byte(
		"--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\nContent-Type: text/plain\r\n\r\na\r\n--b--\r\n",
	), members{"Content-Type": "multipart/form-data; boundary=b", "Authorization": "Bearer " + s.key})
	s.must(err)
	stages := object{
		"stages": []object{{"type": "approval", "participants": []object{{"type": "user", "userId": s.user}}}},
	}
	own := s.backlog("Own", object{"projectId": ours, "assigneeAgentId": me, "executionPolicy": stages})
	names := strings.NewReplacer("OURS", ours, "THEIRS", theirs, "OTHERS_RUN", othersRun, "OTHER", other, "FAR", far,
		"OPEN", open, "ROUTINE", routine, "QUESTION", question.Get("id").Str, "FILE", gjson.GetBytes(file, "id").Str,
		"STAGES", s.api("GET /issues/"+own, nil).Get("executionPolicy.stages").Raw, "FIRED",
		s.api("POST /routines/"+routine+"/run", object{"source": "api"}).Get("linkedIssueId").Str, "LOOSE", s.backlog("Loose",
			object{"projectId": ours, "assigneeAdapterOverrides": object{"adapterConfig": object{"sandbox": false}}}), "NONE",
		s.backlog("In no project", nil), "NEW", "POST /companies/COMPANY_ID/issues", "TOOL", "POST /mcp/project-tools")
	// Each call has a part of the reason for its refusal, or nothing if it must succeed.
	table := [][2]string{
		{`NEW {"title":"1","projectId":"THEIRS","assigneeAgentId":"AGENT_ID"}`, "another agent"},
		{`NEW {"title":"2","parentId":"FAR","assigneeAgentId":"AGENT_ID"}`, "another agent"},
		{`NEW {"title":"3","inheritExecutionWorkspaceFromIssueId":"FAR","assigneeAgentId":"AGENT_ID"}`, "another agent"},
		{`NEW {"title":"4","projectId":"THEIRS","assigneeAgentId":"confined"}`, "another agent"},
		{`NEW {"title":"5","projectId":"THEIRS"}`, "another agent"},
		{`NEW {"title":"6","projectId":"THEIRS","assigneeAgentId":"OTHER","watchdog":{"agentId":"AGENT_ID"}}`, "watchdog"},
		{`NEW {"title":"7","projectId":"THEIRS","assigneeAgentId":"OTHER","executionPolicy":{"stages":[]}}`, "reviewer"},
		{`POST /issues/FAR/children {"title":"8","assigneeAgentId":"AGENT_ID"}`, "another agent"},
		{`POST /issues/TASK_ID/children {"title":"9","projectId":"THEIRS"}`, "another agent"},
		{
			`POST /issues/TASK_ID/accepted-plan-decompositions {"children":[{"title":"10","projectId":"THEIRS"}]}`,
			"another agent",
		},
		{`TOOL {"method":"tools/call","params":{"name":"create_task","arguments":{"projectId":"THEIRS"}}}`, "another agent"},
		{
			`POST /issues/TASK_ID/interactions {"kind":"suggest_tasks","payload":{"tasks":[{"projectId":"THEIRS"}]}}`,
			"another agent",
		},
		{`POST /companies/COMPANY_ID/decisions {"options":[{"effects":[{"targetIssueId":"FAR"}]}]}`, "project"},
		{`POST /companies/COMPANY_ID/approvals {"type":"request_board_approval","payload":{},"issueIds":["FAR"]}`, "project"},
		{`PATCH /issues/TASK_ID {"projectId":"THEIRS"}`, "projectId"},
		{`PATCH /issues/TASK_ID {"parentId":"FAR"}`, "project"},
		{`PATCH /issues/TASK_ID {"executionPolicy":null}`, "executionPolicy"},
		{`PATCH /issues/TASK_ID {"workMode":"ask"}`, "workMode"},
		{`PATCH /issues/FAR {"assigneeAgentId":"AGENT_ID"}`, "project"},
		{`POST /issues/FAR/comments {"body":"b"}`, "project"},
		{`POST /issues/NONE/comments {"body":"b"}`, "project"},
		{`PUT /issues/FAR/documents/plan {"format":"markdown","body":"b"}`, "project"},
		{`DELETE /attachments/FILE`, "own task"},
		{`POST /issues/LOOSE/checkout {"agentId":"AGENT_ID","expectedStatuses":["backlog"]}`, "overrides"},
		{`PATCH /issues/LOOSE {"assigneeAgentId":"AGENT_ID"}`, "overrides"},
		{`PATCH /issues/FIRED {"assigneeAgentId":"AGENT_ID"}`, "routine"},
		{`POST /issues/ABSENT-1/comments {"body":"b"}`, "could not read"},
		{`POST /issues/OPEN/interactions/QUESTION/accept {}`, "not asked of this agent"},
		{`POST /issues/OPEN/interactions/QUESTION/withdraw {}`, "did not ask"},
		{`GET /heartbeat-runs/OTHERS_RUN/log`, "another agent's run"},
		{`GET /heartbeat-runs/OTHERS_RUN/events`, "another agent's run"},
		{`GET /issues/FAR/file-resources/list`, "not work on a task"},

		{`NEW {"title":"11","projectId":"THEIRS","assigneeAgentId":"OTHER","status":"backlog"}`, ""},
		{`NEW {"title":"12","projectId":"OURS","assigneeAgentId":"AGENT_ID","status":"backlog"}`, ""},
		{`PATCH /issues/LAST_ID {"priority":"high","projectId":"OURS"}`, ""},
		{`POST /issues/OPEN/comments {"body":"b"}`, ""},
		{`PATCH /issues/TASK_ID {"executionPolicy":{"stages":STAGES,"monitor":{"nextCheckAt":"2099-01-01T00:00:00Z"}}}`, ""},
		{`POST /issues/TASK_ID/work-products {"type":"branch","provider":"git","title":"t","executionWorkspaceId":null}`, ""},
		{`PATCH /work-products/LAST_ID {"title":"u"}`, ""},
		{`POST /issues/TASK_ID/interactions {"kind":"request_confirmation","payload":{"version":1,"prompt":"p"}}`, ""},
		{`POST /issues/TASK_ID/interactions/LAST_ID/withdraw {}`, ""},
		{`POST /agents/me/secret-proposals {"kind":"secret","name":"a/b","value":"made-up-value","justification":"j"}`, ""},
		{`GET /openapi.json`, ""},
		{`GET /skills/catalog`, ""},
		{`GET /heartbeat-runs/RUN_ID/log`, ""},
		{`GET /heartbeat-runs/RUN_ID/events`, ""},
		{`GET /heartbeat-runs/OTHERS_RUN`, ""},
		{`GET /companies/COMPANY_ID/heartbeat-runs`, ""},
		{`GET /companies/COMPANY_ID/projects`, ""},
		{`GET /companies/COMPANY_ID/routines`, ""},
		{`GET /companies/COMPANY_ID/activity`, ""},
		{`GET /companies/COMPANY_ID/agents`, ""},
		{`GET /projects/THEIRS`, ""},
		{`GET /issues/FAR`, ""},
		{`GET /issues/FAR/heartbeat-context`, ""},
	}
	var calls []string
	for _, row := range table {
		calls = append(calls, names.Replace(row[0]))
	}
	for i, answer := range s.callConfined(me, own, calls) {
		reason := table[i][1]
		if reason == "" && answer[0] != '2' ||
			reason != "" && (!isRefusedByGateway(answer) || !strings.Contains(answer, reason)) {
			s.Errorf("%s gave %.400s", table[i][0], answer)
		}
		if at := strings.Index(answer, private); at >= 0 {
			s.Errorf("%s shows a variable, after %s", table[i][0], answer[max(at-200, 0):at])
		}
	}
}

// refusedSkillRoutes says why the gateway refuses each route of Paperclip's bundled skill that it does.
var refusedSkillRoutes = map[string]string{
	"it changes how an agent runs, or who runs":      `^(POST|PATCH) /(agents/X|companies/X/agent)|/skills|/projects|/routine|/runtime-services|/imports/`,
	"it reads or changes secrets or configs":         `/secrets|/config-revisions|/exports`,
	"it is the company's business, not a task's":     `^(POST|PATCH) /(companies(/X(/archive|/logo|/goals|/openclaw/.*)?)?|goals/X)$`,
	"a case's automation starts runs in any project": `^(POST|PATCH|PUT) .*/cases`,
	"only a person decides on an approval":           `/approvals/X/(approve|reject|request-revision)$|^DELETE /issues/X/approvals`,
	"the task or the item that it names is judged":   `/interactions/X/|^DELETE /attachments`,
}

func (s server) judgesTheSkillsRoutes() {
	skill := filepath.Join(os.Getenv("PAPERCLIP_PREFIX"), "node_modules/@paperclipai/server/skills/paperclip")
	pages, _ := filepath.Glob(skill + "/references/*.md")
	var routes []string
	for _, page := range append(pages, skill+"/SKILL.md") {
		mention := regexp.MustCompile(
			"(GET|POST|PUT|PATCH|DELETE)[ |`]+\"?(?:\\$PAPERCLIP_API_URL)?/api(/[\\w/{}:$.<>-]*[\\w}>])",
		)
		for _, found := range mention.FindAllStringSubmatch(s.read(page), -1) {
			id := regexp.MustCompile(`/(?:[{:$<][^/]*|issue-\d+|company-1|PAP-C\d+)`)
			routes = append(routes, found[1]+" "+id.ReplaceAllString(found[2], "/X"))
		}
	}
	slices.Sort(routes)
	// The skill names this one without its key, in prose.
	routes = slices.DeleteFunc(slices.Compact(routes),
		func(route string) bool { return route == "PUT /issues/X/documents" })
	routes = append(routes, "GET /skills/catalog/a%3Ab")
	var calls []string
	for _, route := range routes {
		call := strings.ReplaceAll(strings.Replace(route, "/issues/X", "/issues/TASK_ID", 1), "/X",
			"/00000000-0000-4000-8000-000000000000")
		calls = append(calls, strings.Replace(call, "/release", "/release [", 1)) // That would end the run.
	}
	agent := s.hire(shell("true"))
	for i, answer := range s.callConfined(agent, s.backlog("Try the skill", object{"assigneeAgentId": agent}), calls) {
		hasReason := slices.ContainsFunc(slices.Collect(maps.Values(refusedSkillRoutes)), func(pattern string) bool {
			isRead := strings.HasPrefix(routes[i], "GET") && !strings.Contains(pattern, "/secrets")
			return !isRead && regexp.MustCompile(pattern).MatchString(routes[i])
		})
		if isRefusedByGateway(answer) != hasReason && !strings.Contains(answer, "body is not JSON") {
			s.Errorf("%s gave %.200s", routes[i], answer)
		}
	}
	if len(routes) < 100 {
		s.Errorf("the skill has only the routes %q", routes)
	}
}

func (s server) keepsConfinementUnderOverrides() {
	agent := s.hire(shell("echo ran", object{"sandbox": true}))
	for i, c := range []struct {
		overrides object
		errorCode string
	}{
		{object{"sandbox": false}, "policy_denied"}, {object{"cwd": "/var/tmp"}, "policy_denied"},
		{object{"sandbox": object{"network": "none"}, "timeoutSec": 60}, ""},
	} {
		task := s.backlog(fmt.Sprint("Overridden ", i),
			object{"assigneeAgentId": agent, "assigneeAdapterOverrides": object{"adapterConfig": c.overrides}})
		s.move(task, "todo")
		s.want(s.nthRun(agent, i+1), members{"errorCode": c.errorCode})
	}
}

func (s server) letsOnlyAPersonAnswer() {
	asked := s.assign(s.hire(reports(`{"question":{"prompt":"Overwrite production?","choices":[{"key":"yes"}]}}`)), "Ask")
	s.reaches(asked, "in_review")
	question := "/issues/" + asked + "/interactions/" + s.api("GET /issues/"+asked+"/interactions", nil).Get("0.id").Str
	unconfined := s.hire(
		shell(`curl -sS -H "Authorization: Bearer $PAPERCLIP_API_KEY" -H "X-Paperclip-Run-Id: $PAPERCLIP_RUN_ID" \
--json '{"answers":[{"questionId":"question","optionIds":["yes"]}]}' "$PAPERCLIP_API_URL/api` + question + `/respond"`),
	)
	s.assign(unconfined, "Answer")
	s.mentions(s.nthRun(unconfined, 1).Get("resultJson.stdout").Str, "human")
}

// keepsTaskFiles is a command that saves its task file as task-1, task-2 and so on, and then waits for the file "go".
func keepsTaskFiles(dir string, more ...object) object {
	return shell(`cp "$PAPERCLIP_TASK_FILE" task-$(($(ls | grep -c task-) + 1)); until [ -e go ]; do sleep 0.2; done`,
		append(more, object{"cwd": dir})...)
}

func (s server) passesEveryComment() {
	dir := s.mkdir("jobs/comments")
	agent := s.hire(keepsTaskFiles(dir))
	task := s.assign(agent, "Clean up")
	s.awaitFile(dir + "/task-1")
	said := []string{"Do not touch table orders. " + strings.Repeat("Really. ", 600) + "Never."}
	for i := range 9 {
		said = append(said, fmt.Sprint("Remark ", i))
	}
	for _, body := range said {
		s.api("POST /issues/"+task+"/comments", object{"body": body})
	}
	s.must(os.WriteFile(dir+"/go", nil, 0o644))
	s.settles(agent, task, "done", 2)
	s.api("POST /issues/"+task+"/comments", object{"body": "One more."})
	s.settles(agent, task, "done", 3)
	for file, comments := range map[string][]string{"/task-2": said, "/task-3": {"One more."}} {
		if got, want := s.read(dir+file), "# Clean up\n\n## Comment\n\n"+strings.Join(comments,
			"\n\n## Comment\n\n")+"\n"; got != want {
			s.Errorf("%s is %q", file, got)
		}
	}
}

func (s server) passesAReviewersRequest() {
	dir := s.mkdir("jobs/changes")
	s.must(os.WriteFile(dir+"/go", nil, 0o644))
	stages := object{"stages": []object{{"type": "review", "participants": []object{{"type": "user", "userId": s.user}}}}}
	task := s.backlog("Report", object{"assigneeAgentId": s.hire(keepsTaskFiles(dir)), "executionPolicy": stages})
	s.move(task, "todo")
	s.reaches(task, "in_review")
	s.api("PATCH /issues/"+task, object{"status": "in_progress", "comment": "Add the totals."})
	s.awaitFile(dir + "/task-2")
	s.reaches(task, "in_review")
	s.mentions(s.read(dir+"/task-2"), "A reviewer has asked for changes", "Add the totals.")
}

func (s server) respectsTheWorkMode() {
	dir := s.mkdir("jobs/modes")
	s.must(os.WriteFile(dir+"/go", nil, 0o644))
	plan := func(keys object) (agent, task string) {
		agent = s.hire(keepsTaskFiles(dir, keys))
		task = s.backlog("Drop the old tables "+agent,
			object{"assigneeAgentId": agent, "workMode": "planning", "description": "All."})
		s.move(task, "todo")
		return agent, task
	}
	script, refused := plan(nil)
	s.settles(script, refused, "blocked", 1)
	s.comments(refused, "this task's mode is planning")

	planner, planned := plan(object{"workModes": "standard, Planning"})
	s.settles(planner, planned, "in_review", 1)
	s.mentions(s.read(dir+"/task-1"), planner, "## Work mode\n\nPlanning mode directive:\nMake the plan only.",
		"work.\n\n## Description\n\nAll.\n")

	s.api("PATCH /issues/"+refused, object{"workMode": "standard", "status": "todo"})
	s.reaches(refused, "done")
}
