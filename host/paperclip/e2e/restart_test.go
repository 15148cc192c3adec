//go:build e2e && linux

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// runLease is how long after a server's death the next one takes its runs for live.
const runLease = time.Minute

// survivor is a job with surviveRestart that waits to be let go.
type survivor struct{ agent, issue, run, dir string }

func (s server) startSurvivor(name string, more ...object) survivor {
	dir := s.mkdir("jobs/" + name)
	s.must(syscall.Mkfifo(dir+"/go", 0o666))
	s.giveToServer(dir + "/go")
	agent := s.hire(
		shell(`echo ran >> count; echo before; cat go; echo after; touch "$TMPDIR/f" && echo rows > report.txt &&
		echo '{"summary": "Loaded it all.", "costUsd": 0.07, "attachments": ["report.txt"]}'`,
			append([]object{{"cwd": dir, "surviveRestart": true, "timeoutSec": 600, "closeIssueOnSuccess": true}}, more...)...),
	)
	job := survivor{agent: agent, issue: s.assign(agent, name), dir: dir}
	testbed.Until(s, "the job to start", func() bool {
		runs := s.runsOf(agent)
		if len(runs) > 0 {
			job.run = runs[0]
		}
		return job.run != "" && strings.Contains(s.log(job.run, "stdout"), "before\n")
	})
	return job
}

// release fails if the job is not there to be let go.
func (s server) release(job survivor) {
	s.Helper()
	testbed.Until(s, "the job to wait", func() bool {
		pipe, err := os.OpenFile(job.dir+"/go", os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err == nil && pipe.Close() == nil
	})
}

// listed returns a run as ps --all has it.
func (s server) listed(binaries, run string) gjson.Result {
	output, err := s.cli(binaries, "ps", "--all", "--json")
	s.must(err)
	time.Sleep(pollPause)
	return gjson.Get(output, `#(id=="`+run+`")`)
}

func (s server) isDelivered(binaries string, job survivor) {
	s.Helper()
	testbed.Until(s, "the delivery", func() bool { return s.listed(binaries, job.run).Get("state").Str == "ended" })
	s.want(s.listed(binaries, job.run), members{"delivery": "delivered", "deliveryError": "", "errorCode": ""})
	s.want(s.api("GET /issues/"+job.issue, nil), members{"status": "done"})
	s.want(s.api("GET /issues/"+job.issue+"/comments", nil), members{`#(body%"Loaded it all.*")#|#`: "1"})
	s.want(s.api("GET /issues/"+job.issue+"/attachments", nil), members{"#": "1"})
	s.want(s.api("GET /agents/"+job.agent, nil), members{"spentMonthlyCents": "7"})
	count, err := os.ReadFile(job.dir + "/count")
	s.must(err)
	if string(count) != "ran\n" {
		s.Errorf("the job's starts are %q", count)
	}
	s.mentions(s.manage(binaries, "logs", job.run), "before\nafter\n")
}

func TestRestarts(t *testing.T) {
	s := ownServer(t, "authenticated")
	binaries := testbed.Binaries(t, "1.0.0")
	s.manage(binaries, "paperclip", "install")

	steady := s.startSurvivor("no restart")
	s.release(steady)
	s.settles(steady.agent, steady.issue, "done", 1)
	testbed.Until(s, "the bill",
		func() bool { return s.api("GET /agents/"+steady.agent, nil).Get("spentMonthlyCents").Int() == 7 })
	testbed.Until(s, "the host to see it recorded",
		func() bool { return s.listed(binaries, steady.run).Get("state").Str == "ended" })
	s.want(s.listed(binaries, steady.run), members{"delivery": ""})

	for _, how := range []string{"SIGTERM", "SIGKILL", "SIGKILL for a while", "hot"} {
		if !t.Run(how, func(t *testing.T) { s.in(t).restartsUnder(binaries, how) }) {
			return
		}
	}
	t.Run("draining", func(t *testing.T) { s.in(t).drains() })
	t.Run("for good", func(t *testing.T) { s.in(t).neverReturns(binaries) })
}

func (s server) restartsUnder(binaries, how string) {
	early, late := s.startSurvivor(how+" early"), s.startSurvivor(how+" late", object{"sandbox": true})
	_, ordinary := s.startDaemon("wait")
	stopped := s.startSurvivor(how+" stopped", object{"surviveRestart": false})
	if how == "hot" {
		intent, _ := json.Marshal(
			object{"version": 1, "requestedAt": time.Now().UTC(), "previousServerPid": s.process.Process.Pid})
		s.must(os.WriteFile(s.path("instances/default/hot-restart-intent.json"), intent, 0o644))
	}
	s.stop(map[bool]syscall.Signal{true: syscall.SIGKILL, false: syscall.SIGTERM}[strings.HasPrefix(how, "SIGKILL")])
	testbed.Until(s, "the ordinary run to stop", func() bool { return !testbed.AnyAlive(ordinary...) })
	s.release(early)
	testbed.Until(s, "the job to end",
		func() bool { return s.listed(binaries, early.run).Get("state").Str == "delivering" })
	s.want(s.listed(binaries, late.run), members{"state": "running", "delivery": "pending"})

	if how == "SIGKILL for a while" {
		time.Sleep(runLease)
	}
	s.start("authenticated")
	s.isDelivered(binaries, early)
	wake := s.api("POST /agents/"+late.agent+"/wakeup",
		object{"reason": "again", "payload": object{"issueId": late.issue}})
	if how == "SIGTERM" {
		s.want(wake, members{"status": "skipped", "reason": "execution_reconciliation_required"})
		s.want(s.api("GET /heartbeat-runs/"+late.run, nil), members{"status": "interrupted"})
	} else if again := wake.Get("id").Str; again != "" {
		s.mentions(s.ended(again).Get("resultJson.summary").Str, "has outlived a restart")
	}
	s.release(late)
	s.isDelivered(binaries, late)
	if how == "SIGKILL" || how == "hot" {
		return
	}
	if how != "SIGTERM" {
		s.want(s.ended(late.run), members{"errorCode": "process_lost"})
	}
	s.want(s.api("GET /issues/"+late.issue, nil), members{"executionBlocker.runId": late.run})
	s.reaches(stopped.issue, "blocked")
	s.liftHold(stopped.agent, stopped.issue, stopped.run)
	s.release(stopped)
	s.reaches(stopped.issue, "done")
}

func (s server) drains() {
	job := s.startSurvivor("drained", object{"surviveRestart": false})
	s.want(s.api("POST /instance/task-drain", object{"ttlMs": 600_000}), members{})
	defer s.api("DELETE /instance/task-drain", nil)
	s.want(s.api("GET /instance/task-drain", nil), members{"quiescent": "false"})
	s.release(job)
	testbed.Until(s, "the server to be quiescent",
		func() bool { return s.api("GET /instance/task-drain", nil).Get("quiescent").Bool() })
	s.want(s.ended(job.run), members{"status": "succeeded"})
}

func (s server) neverReturns(binaries string) {
	job := s.startSurvivor("abandoned")
	s.stop(syscall.SIGKILL)
	s.release(job)
	testbed.Until(s, "the job to end", func() bool { return s.listed(binaries, job.run).Get("state").Str == "delivering" })
	host := int(s.listed(binaries, job.run).Get("hostPid").Int())
	s.manage(binaries, "stop", job.run)
	testbed.Until(s, "the host to end", func() bool { return !testbed.AnyAlive(host) })
	s.mentions(s.manage(binaries, "ps", "--all"), "succeeded, delivery failed",
		"The delivery of "+job.run+" failed: Could not bill the run: an operator stopped it", "is kept for a week")
}
