//go:build e2e && linux

package e2e

import (
	"fmt"
	"os"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func (s server) retries() {
	line := `if [ -e tried ]; then echo "Loaded $PAPERCLIP_PARAM_DAY."; else touch tried; echo The source is down. >&2; exit 75; fi`
	agent := s.hire(shell(line, once, object{"safeToRepeat": true, "cwd": s.mkdir("jobs/retry")}))
	issue := s.api("POST /routines/"+s.routine(agent, "Fetch {{day}}", "day", "monday")+"/run", object{"source": "api"}).
		Get("linkedIssueId").
		Str
	s.want(s.nthRun(agent, 1), members{"status": "failed", "resultJson.errorFamily": "transient_upstream"})
	s.want(s.nthRun(agent, 2), members{"status": "succeeded", "contextSnapshot.wakeReason": "transient_failure_retry"})
	s.settles(agent, issue, "done", 2)
	s.comments(issue, "The source is down.", "Loaded monday.")
}

func (s server) retriesWithAnswer() {
	const line = `if [ -z "$PAPERCLIP_ANSWER" ]; then cat; elif [ -e tried ]; then echo "Got $PAPERCLIP_ANSWER."; else touch tried; exit 75; fi`
	agent := s.hire(
		shell(line, once, object{"safeToRepeat": true, "cwd": s.mkdir("jobs/answered-retry"), "stdin": yesOnly}))
	issue := s.assign(agent, "Ask, then stumble")
	s.settles(agent, issue, "in_review", 1)
	s.answer(issue, "yes")
	s.comments(issue, "Got yes.")
	s.settles(agent, issue, "done", 3)
}

func (s server) schedulesReportedRetry() {
	const notBefore = "2999-01-01T00:00:00Z"
	agent := s.hire(
		reports(`{"errorMessage":"Over quota.","errorFamily":"transient_upstream","retryNotBefore":"`+notBefore+`"}`,
			object{"safeToRepeat": true}),
	)
	s.assign(agent, "Wait for the quota")
	testbed.Until(s, "a retry", func() bool { return len(s.runsOf(agent)) == 2 })
	retry := s.api("GET /heartbeat-runs/"+s.runsOf(agent)[1], nil)
	if at := retry.Get("scheduledRetryAt").
		Time().
		Format(time.RFC3339); retry.Get("status").Str != "scheduled_retry" ||
		at != notBefore {
		s.Errorf("the retry is %s, for %s", retry.Get("status"), at)
	}
}

func (s server) holdsOnlyUnsafeFailures() {
	const line = `[ -e mended ] && exit; echo '{"summary":"Checking the ledger.","errorMeta":{"table":"orders"}}'; python3 -c 'raise KeyError("ledger")'`
	for _, safe := range []bool{false, true} {
		dir := s.mkdir(fmt.Sprint("jobs/hold-", safe))
		agent := s.hire(shell(line, once, object{"safeToRepeat": safe, "cwd": dir}))
		issue := s.assign(agent, fmt.Sprint("Fail, safe to repeat: ", safe))
		s.want(s.nthRun(agent, 1), members{"status": "failed", "resultJson.errorMeta.table": "orders"})
		s.comments(issue, "KeyError: 'ledger'", "Checking the ledger.")
		s.reaches(issue, "blocked")
		hold := s.api("GET /issues/"+issue, nil).Get("executionBlocker")
		if hold.IsObject() == safe {
			s.Fatalf("with safeToRepeat %v, the hold is %s", safe, hold.Raw)
		}
		s.must(os.WriteFile(dir+"/mended", nil, 0o644))
		failed := s.runsOf(agent)[0]
		if safe { // As the Retry button does.
			s.api("POST /agents/"+agent+"/wakeup",
				object{"source": "on_demand", "triggerDetail": "manual", "reason": "retry_failed_run", "failedRunId": failed})
		} else {
			s.liftHold(agent, issue, failed)
		}
		s.reaches(issue, "done")
	}
}

// liftHold shows that a task is held, and follows the manual to release it.
func (s server) liftHold(agent, issue, run string) {
	s.Helper()
	s.want(s.api("POST /agents/"+agent+"/wakeup", object{"reason": "again", "payload": object{"issueId": issue}}),
		members{"status": "skipped"})
	hold := s.api("GET /issues/"+issue, nil).Get("executionBlocker")
	s.want(hold, members{"runId": run})
	page := s.command("sh")
	page.Env = append(page.Env, "PATH="+testbed.Binaries(s, "1.0.0")+":"+serverPath(s.home), "TASK="+issue)
	testbed.FollowPage(s, "../../../docs/troubleshooting.md", page, "sh server")
}

func (s server) isNotSteered() {
	agent := s.hire(shell(`echo '{"resultJson":{"stopReason":"max_turns_exhausted"}}'; exit 1`))
	issue := s.assign(agent, "Fail for good")
	s.want(s.nthRun(agent, 1), members{"status": "failed", "resultJson.stopReason": "adapter_failed"})
	s.settles(agent, issue, "blocked", 1)
}
