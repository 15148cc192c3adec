//go:build e2e && linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

const burstSize = 30

// withLargePool is the manual's remedy for many direct writes at once, which tests that share a server make.
func withLargePool(s server) { s.env = append(s.env, "DATABASE_POOL_MAX=50") }

// TestManyRunsEndAtOnce has Paperclip's default number of database connections.
func TestManyRunsEndAtOnce(t *testing.T) {
	s := ownServer(t, "local_trusted")
	s.manage(testbed.ShippedBinaries(t, "1.0.0"), "paperclip", "install")
	helper := s.hire(shell("true"))
	for name, ending := range map[string]string{
		"summary":   `echo Loaded.`,
		"sub-tasks": `echo '{"subtasks":[{"title":"Check","assigneeAgentId":"` + helper + `"}]}'`,
		"gateway": `curl -fsS -X PATCH -H "Authorization: Bearer $PAPERCLIP_API_KEY" -H "X-Paperclip-Run-Id: $PAPERCLIP_RUN_ID" \
-o /dev/null --json '{"status":"done","comment":"Loaded."}' "$PAPERCLIP_API_URL/api/issues/$PAPERCLIP_TASK_ID"`,
	} {
		dir := s.mkdir("jobs/" + name)
		gate, err := os.Create(dir + "/gate")
		s.must(err)
		s.must(syscall.Flock(int(gate.Fd()), syscall.LOCK_EX))
		script := `[ "$PAPERCLIP_SUBTASKS_FILE" ] && exit; touch "started-$PAPERCLIP_TASK_ID"; flock -s gate true; ` + ending
		agent := s.hireAs(name, shell(script, object{"cwd": dir, "sandbox": name == "gateway"}),
			object{"heartbeat": object{"maxConcurrentRuns": burstSize}})
		var issues []string
		for i := range burstSize {
			issues = append(issues, s.assign(agent, fmt.Sprint(name, " ", i)))
		}
		testbed.Until(s, "all jobs to start", func() bool {
			started, _ := filepath.Glob(dir + "/started-*")
			return len(started) == burstSize
		})
		s.must(gate.Close())
		for _, issue := range issues {
			s.reaches(issue, "done")
		}
	}

	// Without the adapter's limit, such a burst sooner or later leaves every connection waiting for another.
	var open atomic.Int32
	testbed.Until(s, "the deadlock", func() bool {
		if open.Load() == 0 {
			s.closeAtOnce(&open)
		}
		time.Sleep(pollPause)
		return s.sql(`select count(*) from pg_stat_activity
where state = 'idle in transaction' and state_change < now() - interval '10 seconds'`) == "10"
	})
	s.stop(syscall.SIGKILL)
}

// closeAtOnce sends a direct write for each of many new tasks, and counts in open those that have no answer yet.
func (s server) closeAtOnce(open *atomic.Int32) {
	var issues []string
	for i := range burstSize {
		issues = append(issues, s.backlog(fmt.Sprint("Direct ", i), nil))
	}
	open.Add(burstSize)
	for _, issue := range issues {
		go func() {
			defer open.Add(-1)
			_, _ = s.try("PATCH /issues/"+issue, object{"status": "done"})
		}()
	}
}

func (s server) takesDirectWritesAtOnce() {
	var open atomic.Int32
	s.closeAtOnce(&open)
	testbed.Until(s, "the answers", func() bool { return open.Load() == 0 })
	s.want(s.api("GET /companies/:company/issues?status=done", nil), members{"#": fmt.Sprint(burstSize)})
}
