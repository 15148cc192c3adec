//go:build e2e && linux

package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

var nightFirings = flag.Int("night", 2, "how many backfills TestANightOfPipelines fires")

// One parent waits all the time, so the watcher is at work. Task records and outcomes are kept for 30 days by design.
func TestANightOfPipelines(t *testing.T) {
	s := ownServer(t, "local_trusted")
	s.manage(testbed.ShippedBinaries(t, "1.0.0"), "paperclip", "install")
	s.child(s.assign(s.hire(reports(`{"subtasks":[{"title":"By hand"}]}`)), "Wait all night"), "By hand")
	planner, worker := s.hireBackfill("Nightly", nil)
	routine := s.routine(planner, "Backfill {{days}} days", "days", "2")

	type level struct{ peakMiB, descriptors, files int }
	measure := func() (l level) {
		for _, pid := range s.helpers(" serve") {
			open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
			l.peakMiB, l.descriptors = l.peakMiB+int(testbed.PeakMiB(pid)), l.descriptors+len(open)
		}
		files, _ := filepath.Glob(s.path("external-adapters/runs/*/*"))
		for _, file := range files {
			if kind := filepath.Base(filepath.Dir(file)); kind != "tasks" && kind != "outcomes" {
				l.files++
			}
		}
		return l
	}
	var first, last level
	for firing := range *nightFirings {
		s.reaches(s.api("POST /routines/"+routine+"/run", object{"source": "api"}).Get("linkedIssueId").Str, "done")
		s.awaitIdle(planner)
		s.awaitIdle(worker)
		if firing == 0 {
			first = measure()
		}
	}
	defer func() { t.Logf("after the first firing: %+v; after %d: %+v", first, *nightFirings, last) }()
	testbed.Until(t, "everything to return to its level", func() bool {
		const spareMiB, idleConnections = 16, 8
		last = measure()
		return last.peakMiB <= first.peakMiB+spareMiB && last.descriptors <= first.descriptors+idleConnections &&
			last.files <= first.files
	})
}
