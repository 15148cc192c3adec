//go:build e2e && linux

package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tidwall/gjson"
)

// No script here calls Paperclip's API, except to stand for one that was written before it had to.
var taskTests = map[string]func(server){
	"a routine's variables and webhook": server.getsParameters,
	"the nightly ETL":                   server.runsNightlyETL,
	"a sub-task is awaited":             server.awaitsSubtask,
	"a retry keeps the answer":          slow(server.retriesWithAnswer),
	"a reported retry is scheduled":     server.schedulesReportedRetry,
	"a retry succeeds":                  server.retries,
	"a failure is held or not":          server.holdsOnlyUnsafeFailures,
	"a comment starts nothing":          server.skipsComment,
	"a timer starts nothing":            server.skipsTimer,
	"the summary is posted":             server.postsAnySummary,
	"the script sets the status":        server.setsStatus,
	"closing spares what is pending":    server.closesCarefully,
	"a review stage":                    func(s server) { s.passesToReviewer(false) },
	"a review stage, surviving":         func(s server) { s.passesToReviewer(true) },
	"the server's git variables":        server.withholdsGitVariables,
	"a failed run's attachments":        server.attachesAfterFailure,
	"an answer counts once":             server.answersOnce,
	"a success closes its task":         server.closesByDefault,
	"a join has every summary":          server.joinsWithEverySummary,
	"many sub-tasks":                    slow(server.startsManySubtasksTogether),
	"all sub-tasks or none":             server.makesAllSubtasksOrNone,
	"none of many sub-tasks":            slow(server.startsNoneOfManySubtasks),
	"stuck sub-tasks":                   server.waitsForStuckSubtasks,
	"endless delegation":                server.endsEndlessDelegation,
	"a script reviews":                  server.reviews,
	"a withdrawn question":              server.runsNothingForAWithdrawnQuestion,
	"the last retry":                    slow(server.failsAfterItsLastRetry),
	"a result cannot steer":             server.isNotSteered,
}

const yesOnly = `{"question":{"prompt":"Go on?","choices":[{"key":"yes"}]}}`

var once = object{"runOn": []string{"task"}, "closeIssueOnSuccess": true}

// reports is a config that prints a result.
func reports(result string, more ...object) object {
	return shell("cat", append(more, object{"stdin": result})...)
}

func (s server) getsParameters() {
	agent := s.hire(shell(`printf '%s|' "$PAPERCLIP_TASK_TITLE" "$PAPERCLIP_PARAM_REGION"
		python3 -c 'import json, os; print(json.load(open(os.environ["PAPERCLIP_CONTEXT_FILE"]))["params"].get("batch"), end="")'`, once))
	routine := s.routine(agent, "Load {{region}}", "region", "all")
	s.api("POST /routines/"+routine+"/run", object{"source": "api", "variables": object{"region": "$(EU) 'west'"}})
	run := s.nthRun(agent, 1)
	s.want(run, members{"status": "succeeded", "resultJson.stdout": "Load $(EU) 'west'|$(EU) 'west'|None"})
	s.settles(agent, run.Get("contextSnapshot.issueId").Str, "done", 1)

	reserved := s.hire(shell(`echo "${PAPERCLIP_PARAM_DATE-unset}"`, once))
	s.api("POST /routines/"+s.routine(reserved, "Load {{date}}", "date", "2030-01-01")+"/run", object{"source": "api"})
	s.want(s.nthRun(reserved, 1), members{"resultJson.stdout": "unset\n"})

	trigger := s.api("POST /routines/"+routine+"/triggers", object{"kind": "webhook", "signingMode": "github_hmac"})
	body := `{"batch":4711,"region":"north"}`
	signature := hmac.New(sha256.New, []byte(trigger.Get("secretMaterial.webhookSecret").Str))
	signature.Write([]byte(body))
	_, err := s.send("POST /routine-triggers/public/"+trigger.Get("trigger.publicId").Str+"/fire", []byte(body),
		members{"X-Hub-Signature-256": fmt.Sprintf("sha256=%x", signature.Sum(nil))})
	s.must(err)
	s.want(s.nthRun(agent, 2), members{"status": "succeeded", "resultJson.stdout": "Load north|north|4711"})
}

// runsNightlyETL takes the example through a load, and through a second one that has to ask first.
func (s server) runsNightlyETL() {
	config := s.exampleConfig("etl")
	dir := s.copyETL("nightly")
	maps.Copy(config,
		object{"cwd": dir, "sandbox": object{"network": "none"}, "env": object{"API_TOKEN": "made-up-token"}})
	agent := s.hireAs("Nightly ETL", config, nil)
	routine := s.routine(agent, "Load the orders of {{day}}", "day", "2030-01-01")
	fire := func() string {
		return s.api("POST /routines/"+routine+"/run", object{"source": "api", "variables": object{"day": "2030-01-08"}}).
			Get("linkedIssueId").
			Str
	}
	first := fire()
	s.settles(agent, first, "done", 1)
	attachment := s.api("GET /issues/"+first+"/attachments", nil).Get("0")
	s.want(attachment, members{"originalFilename": "orders-2030-01-08.csv", "contentType": "text/csv"})
	content, err := s.send("GET /attachments/"+attachment.Get("id").Str+"/content", nil, nil)
	s.must(err)
	s.mentions(string(content), "product,quantity,revenue")

	second := fire()
	s.settles(agent, second, "in_review", 2)
	s.mentions(s.api("GET /issues/"+second+"/interactions", nil).Get("0.payload.questions.0.prompt").Str, "2030-01-08")

	// The source becomes a pipe, which holds the answered run at its first line of progress.
	source := filepath.Join(dir, "orders.csv")
	orders, err := os.ReadFile(source)
	s.must(errors.Join(err, os.Remove(source), syscall.Mkfifo(source, 0o644)))
	s.answer(second, "overwrite")
	s.seesOnTaskPage(second, "progress.png", "Reading orders.csv")
	s.must(os.WriteFile(source, orders, 0))
	s.settles(agent, second, "done", 3)
	s.seesOnTaskPage(second, "task.png", "orders-2030-01-08.csv", "Loaded 2 orders")
}

func (s server) awaitsSubtask() {
	resume := s.path("resume-subtask")
	s.must(syscall.Mkfifo(resume, 0o644))
	helper := s.hire(shell(`cat "$PAPERCLIP_TASK_FILE" `+resume, once))
	result := fmt.Sprintf(
		`{"summary":"Delegated.","subtasks":[{"title":"Check the totals","description":"Of the EU.","assigneeAgentId":%q}]}`,
		helper)
	agent := s.hire(shell(`if [ "$PAPERCLIP_WAKE_REASON" = issue_assigned ]; then cat; else echo Went on.; fi`, once,
		object{"stdin": result}))
	issue := s.assign(agent, "Close the month")
	s.settles(agent, issue, "blocked", 1)
	s.must(os.WriteFile(resume, nil, 0))
	s.mentions(s.nthRun(helper, 1).Get("resultJson.stdout").Str, "# Check the totals\n\nOf the EU.")
	s.settles(agent, issue, "done", 2)
	s.comments(issue, "Went on.")
}

func (s server) skipsComment() {
	dir := s.mkdir("jobs/comment")
	agent := s.hire(shell("echo ran >> count", once, object{"cwd": dir}))
	issue := s.assign(agent, "Run once")
	s.settles(agent, issue, "done", 1)
	s.api("POST /issues/"+issue+"/comments", object{"body": "Thanks"})
	s.want(s.nthRun(agent, 2), members{"status": "succeeded", "resultJson.skipped": "true"})
	s.settles(agent, issue, "done", 2)
	s.comments(issue, "Nothing was run")
	if count, _ := os.ReadFile(dir + "/count"); string(count) != "ran\n" {
		s.Errorf("the command's count is %q", count)
	}
}

func (s server) answersOnce() {
	asker := s.hire(
		shell(`if [ "$PAPERCLIP_ANSWER" ]; then echo "Got $PAPERCLIP_ANSWER."; else cat; fi`, once, object{"stdin": yesOnly}))
	waiting := s.assign(asker, "Wait for an answer")
	s.settles(asker, waiting, "in_review", 1)
	s.api("POST /issues/"+waiting+"/comments", object{"body": "I will look at it tomorrow."})
	s.settles(asker, waiting, "in_review", 2)
	s.answer(waiting, "yes")
	s.settles(asker, waiting, "done", 3)
	s.comments(waiting, "Got yes.")
	s.api("POST /issues/"+waiting+"/comments", object{"body": "Thanks"})
	s.want(s.nthRun(asker, 4), members{"resultJson.skipped": "true"})
}

func (s server) skipsTimer() {
	agent := s.hireAs("Timed", shell("echo ran", once),
		object{"heartbeat": object{"enabled": true, "intervalSec": 1, "skipTimerWhenNoActionableWork": false}})
	s.want(s.nthRun(agent, 1),
		members{"status": "succeeded", "invocationSource": "timer", "resultJson.skipped": "true", "resultJson.stdout": ""})
	s.pause(agent)

	s.want(s.run(shell("echo ran", once)), members{"resultJson.skipped": "true"})
	s.want(s.run(shell("echo ran", object{"runOn": "manual"})), members{"resultJson.stdout": "ran\n"})
}

func (s server) attachesAfterFailure() {
	agent := s.hire(shell(`printf 'PAR1\0' > rows.parquet; echo bad row > load.log; exit 1`,
		object{"attachments": "rows.*\n*.log", "cwd": s.mkdir("jobs/attach")}))
	issue := s.assign(agent, "Leave the evidence")
	s.want(s.nthRun(agent, 1), members{"status": "failed", "resultJson.adapterWarnings": ""})
	s.want(s.api("GET /issues/"+issue+"/attachments", nil), members{
		`#(originalFilename=="rows.parquet").byteSize`: "5", `#(originalFilename=="load.log").contentType`: "text/plain",
	})
}

func (s server) postsAnySummary() {
	agent := s.hire(shell("echo Checking the totals found no fault.", once))
	issue := s.assign(agent, "Check the totals again")
	s.settles(agent, issue, "done", 1)
	s.comments(issue, "Checking the totals found no fault.")
}

func (s server) setsStatus() {
	for _, status := range []string{"done", "in_review", "blocked"} {
		agent := s.hire(
			reports(`{"summary":"So it stands.","taskStatus":"`+status+`"}`, object{"closeIssueOnSuccess": status != "done"}))
		issue := s.assign(agent, "End as "+status)
		s.want(s.nthRun(agent, 1), members{"resultJson.adapterWarnings": ""})
		s.settles(agent, issue, status, 1)
		if status == "blocked" {
			s.api(
				"POST /issues/"+issue+"/interactions/"+s.api("GET /issues/"+issue+"/interactions", nil).Get("0.id").Str+"/accept",
				object{})
			s.want(s.nthRun(agent, 2), members{"status": "succeeded"})
		}
	}
}

func (s server) closesCarefully() {
	const script = `import json, os, sys, urllib.request as r
e = os.environ
headers = {"Authorization": "Bearer " + e["PAPERCLIP_API_KEY"], "X-Paperclip-Run-Id": e["PAPERCLIP_RUN_ID"], "Content-Type": "application/json"}
r.urlopen(r.Request(f"{e['PAPERCLIP_API_URL']}/api/issues/{e['PAPERCLIP_TASK_ID']}{sys.argv[2]}", sys.argv[3].encode(), headers, method=sys.argv[1]))`
	calling := func(args ...string) string {
		return s.hire(
			object{"command": "python3", "args": append([]string{"-c", script}, args...), "closeIssueOnSuccess": true})
	}
	agent := calling("POST", "/interactions",
		`{"kind":"request_confirmation","payload":{"version":1,"prompt":"Approve the load?"}}`)
	issue := s.assign(agent, "Ask for approval")
	s.settles(agent, issue, "in_review", 1)
	s.want(s.api("GET /issues/"+issue+"/interactions", nil), members{"0.status": "pending"})

	agent = calling("PATCH", "", `{"status":"backlog"}`)
	s.settles(agent, s.assign(agent, "Put it off"), "backlog", 1)
}

func (s server) passesToReviewer(survives bool) {
	dir := s.mkdir(fmt.Sprint("jobs/review-", survives))
	agent := s.hire(shell("echo ran >> count; echo Ready for review.",
		object{"closeIssueOnSuccess": true, "cwd": dir, "surviveRestart": survives, "timeoutSec": 600}))
	issue := s.api("POST /companies/:company/issues", object{
		"title":           fmt.Sprint("Load with a review, surviving: ", survives),
		"status":          "todo",
		"assigneeAgentId": agent,
		"executionPolicy": object{
			"stages": []object{{"type": "review", "participants": []object{{"type": "user", "userId": s.user}}}},
		},
	}).Get("id").Str
	s.want(s.nthRun(agent, 1), members{"status": "succeeded"})
	s.settles(agent, issue, "in_review", 1)
	s.want(s.api("GET /issues/"+issue, nil), members{"assigneeUserId": s.user})
	s.comments(issue, "Ready for review.")
	if count, _ := os.ReadFile(dir + "/count"); string(count) != "ran\n" {
		s.Errorf("the command's count is %q", count)
	}
}

func (s server) withholdsGitVariables() {
	const line = `echo ${GH_TOKEN+gh} ${PAPERCLIP_GIT_TOKEN+git} ${SSH_AUTH_SOCK+ssh}`
	s.want(s.run(shell(line)), members{"resultJson.stdout": "gh git ssh\n"})
	s.want(s.run(shell(line, object{"inheritEnv": false})), members{"resultJson.stdout": "\n"})
	s.want(s.run(shell(line, object{"inheritEnv": false, "env": object{"SSH_AUTH_SOCK": serverGitValue}})),
		members{"resultJson.stdout": "ssh\n"})
}

func (s server) refusesRemoteEnvironment() {
	run := s.runRemotely()
	s.want(run, members{"status": "failed", "errorCode": "invalid_config", "resultJson.stdout": ""})
	s.mentions(run.Get("error").Str, "environment is remote")
}

func (s server) runRemotely() gjson.Result {
	// Paperclip prepares the environment through ssh first. This one runs its command here, and dials nothing.
	s.must(
		os.WriteFile(filepath.Join(s.mkdir("bin"), "ssh"), []byte("#!/bin/sh\nfor last; do :; done\nexec sh -c \"$last\"\n"),
			0o755),
	)
	environment := s.api("POST /companies/:company/environments", object{
		"name":   "Remote " + s.Name(),
		"driver": "ssh",
		"config": object{"host": "127.0.0.1", "username": "job", "remoteWorkspacePath": s.mkdir("remote")},
	}).Get("id").Str
	s.api("PATCH /instance/settings", object{"defaultEnvironmentId": environment})
	defer s.api("PATCH /instance/settings", object{"defaultEnvironmentId": nil})
	return s.run(portable("echo ran"))
}
