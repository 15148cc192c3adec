//go:build e2e && linux

package e2e

import (
	"path/filepath"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// The new binaries are built as they ship.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	s := ownServer(t, "authenticated")
	released, binaries := filepath.Dir(testbed.Last.Host(t)), testbed.ShippedBinaries(t, "1.0.0")
	s.manage(released, "paperclip", "install")
	jobs := []survivor{s.startSurvivor("surviving"), s.startSurvivor("plain", object{"surviveRestart": false})}

	finishPipeline := s.startPipeline()
	changelog := s.command("sh")
	changelog.Env = append(changelog.Env, "PATH="+binaries+":"+serverPath(s.home))
	testbed.FollowPage(t, "../../../CHANGELOG.md", changelog, "sh upgrade")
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
	finishPipeline()

	t.Log("going back, as the changelog says")
	s.manage(binaries, "remove", "process", "1.0.0")
	s.manage(released, "paperclip", "install")
	issue := s.assign(s.hire(shell("echo old")), "Run on the old release")
	s.reaches(issue, "done")
	s.want(s.run(shell("echo old")), members{"resultJson.adapterVersion": testbed.Last.Version})
}

// startPipeline leaves a cursor stored, a question open and a fan-out half done. finish takes each to its end.
func (s server) startPipeline() (finish func()) {
	counter := s.hire(shell(`read n < "$PAPERCLIP_STATE_FILE"; echo $((n + 1)) | tee "$PAPERCLIP_STATE_FILE"`,
		object{"state": true}))
	s.reaches(s.assign(counter, "Count once"), "done")

	asker := s.hire(shell(`[ "$PAPERCLIP_ANSWER" ] && exec echo "Told $PAPERCLIP_ANSWER."
echo '{"question":{"prompt":"Go on?","choices":[{"key":"yes"}]}}'`))
	asked := s.assign(asker, "Ask first")
	s.reaches(asked, "in_review")

	dir, worker := s.mkdir("jobs/half"), s.hire(shell(`echo '{"summary":"Early.","resultJson":{"rows":3}}'`))
	subtasks := []object{{"title": "Early", "assigneeAgentId": worker}, {"title": "Late"}}
	planner := s.hire(delegates(object{"subtasks": subtasks}, object{"cwd": dir}))
	parent := s.assign(planner, "Half done")
	s.reaches(s.child(parent, "Early"), "done")
	s.awaitIdle(planner)
	return func() {
		s.move(s.child(parent, "Late"), "done")
		s.answer(asked, "yes")
		s.comments(s.assign(counter, "Count twice"), "2")
		s.comments(asked, "Told yes.")
		s.reaches(parent, "done")
		s.want(gjson.Parse(s.read(dir+"/joined")), members{"#.status": `["done","done"]`, "0.resultJson.rows": "3"})
	}
}
