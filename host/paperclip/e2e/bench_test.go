//go:build e2e && linux

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// benchServer has this adapter beside the built-in one.
func benchServer(b *testing.B) server {
	s := newServer(b, "local_trusted")
	s.company = s.api("POST /companies", object{"name": "Example Co"}).Get("id").Str
	s.manage(testbed.Binaries(b, "1.0.0"), "paperclip", "install", "--type", "process_plugin")
	return s
}

// finishTasks returns the time from assigning the first task to all being done.
func (s server) finishTasks(adapterType string, config object, count int) time.Duration {
	agent := s.api("POST /companies/:company/agents", object{"name": fmt.Sprint("Agent ", time.Now().UnixNano()), "adapterType": adapterType, "adapterConfig": config}).
		Get("id").
		Str
	start := time.Now()
	for i := range count {
		s.assign(agent, fmt.Sprint("Task ", i, " of ", agent))
	}
	for done := 0; done < count; time.Sleep(5 * pollPause) {
		done = int(s.api("GET /companies/:company/issues?status=done&assigneeAgentId="+agent, nil).Get("#").Int())
		if time.Since(start) > 15*time.Minute {
			s.Fatalf("only %d tasks are done", done)
		}
	}
	took := time.Since(start)
	testbed.Until(s, "the runs to end", func() bool {
		return !slices.ContainsFunc(s.api("GET /companies/:company/heartbeat-runs?agentId="+agent, nil).Array(), isUnderWay)
	})
	return took
}

func BenchmarkFiftyTasks(b *testing.B) {
	s := benchServer(b)
	// The built-in adapter does not tell a script its task.
	closesItself := portable(
		`call() { path=$1; shift; curl -fsS -H "Authorization: Bearer $PAPERCLIP_API_KEY" -H "X-Paperclip-Run-Id: $PAPERCLIP_RUN_ID" "$PAPERCLIP_API_URL/api/$path" "$@"; }
		task=$(call heartbeat-runs/$PAPERCLIP_RUN_ID | grep -o '"issueId":"[^"]*' | head -n 1 | cut -d '"' -f 4)
		call issues/$task -o /dev/null -X PATCH --json '{"status":"done","comment":"Loaded."}'`,
	)
	var ours, builtIn time.Duration
	s.finishTasks("process", closesItself, 5)
	s.finishTasks("process_plugin", shell("echo Loaded."), 5)
	// Each side goes first once, because the server slows down as it fills.
	for b.Loop() {
		ours += s.finishTasks("process_plugin", shell("echo Loaded."), 50)
		builtIn += s.finishTasks("process", closesItself, 50) + s.finishTasks("process", closesItself, 50)
		ours += s.finishTasks("process_plugin", shell("echo Loaded."), 50)
	}
	b.ReportMetric(ours.Seconds()/float64(2*b.N), "ours-s")
	b.ReportMetric(builtIn.Seconds()/float64(2*b.N), "built-in-s")
}

func BenchmarkTwentyRunsWith200MiBOfFilesEach(b *testing.B) {
	s := benchServer(b)
	for b.Loop() {
		s.finishTasks("process_plugin", shell(
			`mkdir $PAPERCLIP_RUN_ID; cd $PAPERCLIP_RUN_ID; for i in $(seq 20); do echo $i > $i.txt; truncate -s 10M $i.txt; done
			echo '{"attachments":["'$PAPERCLIP_RUN_ID'"]}'`,
		), 20)
	}
	s.reportPeaks(b)
}

func (s server) reportPeaks(b *testing.B) {
	for name, mention := range map[string]string{"serve": " serve", "plugin": "paperclip-adapter-process"} {
		var peak float64
		for _, pid := range s.helpers(mention) {
			peak = max(peak, testbed.PeakMiB(pid))
		}
		b.ReportMetric(peak, name+"-peak-MiB")
	}
}

func BenchmarkFanOutOf500(b *testing.B) {
	s := newServer(b, "local_trusted")
	s.company = s.api("POST /companies", object{"name": "Example Co"}).Get("id").Str
	s.manage(testbed.Binaries(b, "1.0.0"), "paperclip", "install")
	planner, _ := s.hireBackfill("Orders", nil)
	routine := s.routine(planner, "Backfill {{days}} days", "days", "500")
	for b.Loop() {
		issue := s.api("POST /routines/"+routine+"/run", object{"source": "api"}).Get("linkedIssueId").Str
		for start := time.Now(); s.api("GET /issues/"+issue, nil).Get("status").Str != "done"; time.Sleep(20 * pollPause) {
			if time.Since(start) > 25*time.Minute {
				s.Fatal("the task is not done")
			}
		}
		s.comments(issue, "Joined 1000 orders of 500 days.")
		s.nthRun(planner, 2)
		for i, run := range s.runsOf(planner) {
			row := s.ended(run)
			b.ReportMetric(row.Get("finishedAt").Time().Sub(row.Get("startedAt").Time()).Seconds(),
				fmt.Sprint("planner-run-", i+1, "-s"))
		}
	}
	s.reportPeaks(b)
}

// BenchmarkFiftyTasksBesideAThousandWaiting copies one real parent's records. Each copy has a task and a sub-task of
// its own in the database, so that the watcher's looks are real. Making them by runs would take an hour.
func BenchmarkFiftyTasksBesideAThousandWaiting(b *testing.B) {
	s := newServer(b, "local_trusted").withCompany()
	s.manage(testbed.ShippedBinaries(b, "1.0.0"), "paperclip", "install")
	planner := s.hire(reports(`{"subtasks":[{"title":"By hand"}]}`))
	parent := s.assign(planner, "Wait")
	child, runs := s.child(parent, "By hand"), s.path("external-adapters/runs/")
	s.awaitFile(runs + "/watches/" + planner + "_" + parent + ".json")
	const count, idFormat = 1000, "00000000-0000-4000-800%d-%012d"
	s.sql(fmt.Sprintf(`insert into issues (id, company_id, title, status, assignee_agent_id, parent_id, unblock_descriptor)
select ('00000000-0000-4000-800' || level || '-' || lpad(n::text, 12, '0'))::uuid, company_id, title, status,
  assignee_agent_id, case level when 1 then ('00000000-0000-4000-8000-' || lpad(n::text, 12, '0'))::uuid end,
  unblock_descriptor
from generate_series(1, %d) n, (values (0, '%s'::uuid), (1, '%s')) originals (level, id) join issues using (id); analyze`,
		count, parent, child))
	setWaiting := func(areWaiting bool) {
		for _, dir := range []string{"/tasks/", "/watches/"} {
			original := s.read(runs + dir + planner + "_" + parent + ".json")
			for n := 1; n <= count; n++ {
				id := fmt.Sprintf(idFormat, 0, n)
				path := runs + dir + planner + "_" + id + ".json"
				if !areWaiting {
					s.must(os.Remove(path))
					continue
				}
				copied := strings.NewReplacer(parent, id, child, fmt.Sprintf(idFormat, 1, n)).Replace(original)
				s.must(os.WriteFile(path, []byte(copied), 0o644))
			}
		}
		time.Sleep(45 * time.Second) // The watcher's next round.
	}
	fifty := func() float64 { return s.finishTasks("process", shell("echo Loaded."), 50).Seconds() }
	s.finishTasks("process", shell("echo Loaded."), 10)
	var alone, beside float64
	for b.Loop() {
		alone += fifty()
		setWaiting(true)
		beside += fifty() + fifty()
		setWaiting(false)
		alone += fifty()
	}
	b.ReportMetric(alone/float64(2*b.N), "alone-s")
	b.ReportMetric(beside/float64(2*b.N), "beside-s")
	s.reportPeaks(b)
}

// BenchmarkGateway times a comment on the run's own task and on another, and a read of a task, which is one round trip.
func BenchmarkGateway(b *testing.B) {
	s := newServer(b, "local_trusted").withCompany()
	s.manage(testbed.ShippedBinaries(b, "1.0.0"), "paperclip", "install")
	const script = `time() { for i in $(seq 15); do curl -fsS -o /dev/null -w '%{time_total}\n' -H "X-Paperclip-Run-Id: $PAPERCLIP_RUN_ID" \
-H "Authorization: Bearer $PAPERCLIP_API_KEY" "$@"; done | sort -n | sed -n 8p; }; tasks=$PAPERCLIP_API_URL/api/issues
time "$tasks/$1"; time --json '{"body":"b"}' "$tasks/$PAPERCLIP_TASK_ID/comments"; time --json '{"body":"b"}' "$tasks/$1/comments"`
	times, round := map[string][]time.Duration{}, 0
	for b.Loop() {
		for i := range 8 {
			round++
			way, title := []string{"direct", "gateway"}[i%2], fmt.Sprint("Round ", round)
			agent := s.hire(
				shell(script, object{"sandbox": i%2 == 1, "args": s.backlog("Beside "+title, nil), "closeIssueOnSuccess": true}),
			)
			s.assign(agent, title)
			for j, seconds := range strings.Fields(s.nthRun(agent, 1).Get("resultJson.stdout").Str) {
				name := way + "-" + []string{"read", "own", "other"}[j] + "-ms"
				times[name] = append(times[name], time.Duration(gjson.Parse(seconds).Num*1e9))
			}
		}
	}
	for name, all := range times {
		b.ReportMetric(testbed.MedianMS(all), name)
	}
}
