//go:build e2e && linux

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// The new binaries are built as they ship.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	s := ownServer(t, "authenticated")
	released, binaries := filepath.Dir(testbed.Last.Host(t)), testbed.ShippedBinaries(t, "1.0.0")
	s.manage(released, "paperclip", "install")
	jobs := []survivor{s.startSurvivor("surviving"), s.startSurvivor("plain", object{"surviveRestart": false})}

	s.manage(binaries, "paperclip", "install")
	s.want(s.run(shell("echo new")), members{"status": "succeeded", "resultJson.adapterVersion": "1.0.0"})
	for _, job := range jobs {
		s.want(s.listed(binaries, job.run), members{"state": "running"})
		s.release(job)
		s.want(s.ended(job.run), members{"status": "succeeded", "resultJson.adapterVersion": testbed.Last.Version})
		s.reaches(job.issue, "done")
		s.want(s.api("GET /issues/"+job.issue+"/attachments", nil), members{"#": "1"})
		if starts := s.read(job.dir + "/count"); starts != "ran\n" {
			s.Errorf("the job's starts are %q", starts)
		}
	}

	for name, test := range map[string]func(server){
		"a sandboxed ETL": func(s server) { s.runsETL(object{"sandbox": true}) }, "a timeout": server.timesOut, "a cancel": server.cancels, "parameters": server.passesParamsExactly,
	} {
		t.Run(name, func(t *testing.T) { test(s.in(t)) })
	}
}
