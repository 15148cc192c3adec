//go:build e2e && linux

package e2e

import (
	"os"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func TestTargets(t *testing.T) {
	testbed.Slow(t)
	binaries, far, cluster := testbed.Binaries(t, "1.0.0"), testbed.SSHMachine(t), testbed.KubernetesMachine(t)
	s := newServer(t, "authenticated")
	s.signUp()
	s = s.withCompany()
	s.manage(binaries, "paperclip", "install")
	ssh, kubernetes := object{"ssh": far.Entry(s.home, "agent")},
		object{"kubernetes": cluster.Entry(s.home, ""), "binary": testbed.StaticPlugin(t, "1.0.0")}
	s.must(os.WriteFile(s.path("external-adapters/targets.json"),
		[]byte(encoded(object{"warehouse": ssh, "batch": kubernetes, "Remote TestTargets/environment": ssh})), 0o644))

	t.Run("a backfill in Jobs", func(t *testing.T) { s.in(t).backfillsIn(cluster) })
	t.Run("a restart", func(t *testing.T) { s.in(t).survivesOn(far, binaries) })
	t.Run("environment", func(t *testing.T) {
		s := s.in(t)
		defer os.Remove(s.path("bin/ssh"))
		s.want(s.runRemotely(), members{"status": "succeeded", "resultJson.target": "Remote TestTargets/environment"})
	})
}

func (s server) backfillsIn(cluster *testbed.Machine) {
	planner, worker := s.hireBackfill("Orders", object{
		"target":    "batch",
		"cwd":       nil,
		"files":     "worker.sh",
		"filesFrom": s.path("jobs/Orders"),
		"env":       object{"BROKEN_DAY": "2030-01-02"},
	})
	issue := s.api("POST /routines/"+s.routine(planner, "Backfill {{days}} days", "days", "5")+"/run", object{"source": "api"}).
		Get("linkedIssueId").
		Str
	s.reaches(issue, "done")
	s.comments(issue, "Joined 8 orders of 4 days.", "The source has no export for 2030-01-02.")
	s.want(s.nthRun(worker, 1), members{"resultJson.target": "batch"})
	if made := cluster.Run(
		s, "kubectl get jobs -o name; kubectl get events --field-selector reason=SuccessfulCreate -o name | wc -l",
	); made != "5" {
		s.Errorf("the Jobs that are left, and the count of pods: %s", made)
	}
}

func (s server) survivesOn(far *testbed.Machine, binaries string) {
	far.Run(s, "mkfifo -m 666 /home/agent/go")
	agent := s.hire(shell(
		`echo ran >> ~/count; echo before; echo "Loading $PAPERCLIP_PARAM_DAY" > "$PAPERCLIP_PROGRESS_FILE"; cat ~/go; echo after
		curl -fsS -o me.json -H "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL/api/agents/me" && hostname > "orders-$PAPERCLIP_PARAM_DAY.csv" &&
		echo '{"summary": "Loaded it all.", "attachments": ["*.csv"]}'`,
		object{"target": "warehouse", "surviveRestart": true, "timeoutSec": 600},
	))
	issue := s.api("POST /routines/"+s.routine(agent, "Load {{day}}", "day", "2030-01-08")+"/run", object{"source": "api"}).
		Get("linkedIssueId").
		Str
	s.seesOnTaskPage(issue, "far-progress.png", "Loading 2030-01-08")
	run := s.runsOf(agent)[0]
	s.stop(syscall.SIGTERM)
	s.start("authenticated")
	far.Run(s, "timeout 60 sh -c ': > /home/agent/go'")
	testbed.Until(s, "the delivery", func() bool { return s.listed(binaries, run).Get("state").Str == "ended" })
	s.want(s.listed(binaries, run), members{"delivery": "delivered", "errorMessage": ""})
	s.reaches(issue, "done")
	s.want(s.api("GET /issues/"+issue+"/attachments", nil),
		members{"#.[originalFilename,byteSize]": `[["orders-2030-01-08.csv",4]]`})
	s.mentions(s.manage(binaries, "logs", run), "before\nafter\n")
	if starts := far.Run(s, "cat /home/agent/count"); starts != "ran" {
		s.Errorf("the job's starts are %q", starts)
	}
}
