//go:build e2e && linux

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// behindSignIn gives the server a public URL that answers every call with a sign-in page.
func behindSignIn(s server) {
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			s.Errorf("a token went to the sign-in page, with %s", r.URL)
		}
		fmt.Fprint(w, "<html>Sign in</html>")
	}))
	s.Cleanup(page.Close)
	s.env = append(s.env, "PAPERCLIP_PUBLIC_URL="+page.URL, "http_proxy="+page.URL)
}

// slow leaves a test to make verify. It is for those that make many tasks, or wait for one of Paperclip's timers.
func slow(test func(server)) func(server) {
	return func(s server) {
		testbed.Slow(s)
		test(s)
	}
}

// TestSharedServer has all the tests that need no restart, each with a company of its own. The server is set up as most
// users have it: authenticated, behind a public URL that it cannot use.
func TestSharedServer(t *testing.T) {
	t.Parallel()
	binaries, between := testbed.Binaries(t, "1.0.0"), newProxy(1)
	s := newServer(t, "authenticated", behindSignIn, withLargePool, between.install)
	s.signUp()
	s.manage(binaries, "paperclip", "install")

	// These change what all companies share.
	for name, test := range map[string]func(server){
		"a remote environment":        server.refusesRemoteEnvironment,
		"the manual":                  func(s server) { s.followsTheManual(binaries) },
		"a sandbox in a worktree":     server.commitsInWorktree,
		"policy":                      server.appliesPolicy,
		"status":                      func(s server) { s.showsAPausedOverride(binaries) },
		"reload during a run":         server.reloadsDuringRun,
		"the morning after":           func(s server) { s.handlesTheMorningAfter(binaries) },
		"runs that wait":              func(s server) { s.waitsVisibly(binaries) },
		"a reassignment crosses done": func(s server) { s.yieldsToAReassignmentThatCrossesDone(between) },
		"a host dies":                 func(s server) { between.failsFor(s).finishesForADeadHost(between) },
	} {
		t.Run(name, func(t *testing.T) { test(s.in(t).withCompany()) })
	}

	tests := map[string]func(server){
		"ETL job": func(s server) { s.runsETL(nil) },
		"sandboxed ETL job": func(s server) {
			s.runsETL(object{"sandbox": object{"network": []int{}}, "limits": object{"memoryMB": 256}})
		},
		"session":                   server.returnsSession,
		"timeout":                   server.timesOut,
		"cancel":                    server.cancels,
		"a pause among ending runs": slow(server.pausesAmongEndingRuns),
		"NUL output":                server.storesNUL,
		"long thread":               server.takesLongThread,
		"environment test":          server.testsEnvironment,
		"ps and stop":               func(s server) { s.findsAndStopsARun(binaries) },
		"a fan-out side by side":    server.fansOutSideBySide,
		"direct writes at once":     slow(server.takesDirectWritesAtOnce),
		"apply":                     func(s server) { s.appliesFiles(binaries) },
		"retry of a held task":      func(s server) { s.retriesAHeldTask(binaries) },
		"retry of a waiting parent": slow(func(s server) { s.retriesAWaitingParent(binaries) }),
		"retry of an old join":      slow(func(s server) { s.retriesAnOldJoin(binaries) }),
		"the key retry":             slow(server.retriesByPolicy),
	}
	maps.Copy(tests, taskTests)
	maps.Copy(tests, watcherTests)
	maps.Copy(tests, gatewayTests)
	for name, test := range map[string]func(server){
		"the backfill":             slow(func(s server) { s.backfills(binaries) }),
		"parameters":               server.passesParamsExactly,
		"input files":              server.takesInputFiles,
		"a typed answer":           server.asksForText,
		"state":                    func(s server) { s.takesTurns(binaries) },
		"a person ends the last":   slow(server.joinsAfterAPersonsCancel),
		"results are in Paperclip": server.joinsWithoutRecords,
		"a delivery is stopped":    func(s server) { s.stopsADelivery(binaries, between) },
		"a wake is merged":         func(s server) { s.joinsAfterAMergedWake(between) },
	} {
		tests[name+", with faults"] = func(s server) { test(between.failsFor(s)) }
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(s.in(t).withCompany())
		})
	}
}

func (s server) fansOutSideBySide() {
	const count = 20
	report := s.api("POST /companies/:company/adapters/process/test-environment", object{"adapterConfig": shell("true")})
	s.mentions(report.Get(`checks.#(code=="api_reachable").message`).Str, "does not work from here")

	// No worker ends before all have started.
	dir := s.mkdir("jobs/side-by-side")
	s.hireAs("Day", shell(fmt.Sprintf(
		`curl -fsS -H "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL/api/agents/me" | grep -q '"Day"' || exit 1
		echo "$PAPERCLIP_PARAM_DAY" > "$PAPERCLIP_OUTPUT_DIR/day.csv"; touch "started-$PAPERCLIP_PARAM_DAY"
		until [ "$(ls | grep -c started)" = %d ]; do sleep 0.5; done`,
		count,
	), object{"cwd": dir}), nil)
	var subtasks []object
	var rows string
	for day := range count {
		subtasks = append(subtasks,
			object{"title": fmt.Sprint("Load ", day), "assignee": "Day", "params": object{"day": day}})
		rows += fmt.Sprintln(day)
	}
	parent := s.hire(shell(
		`curl -fsS -o /dev/null -H "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL/api/agents/me" || exit 1
		[ "$PAPERCLIP_SUBTASKS_FILE" ] || exec cat; cat "$PAPERCLIP_INPUTS_DIR"/*/* > "$PAPERCLIP_OUTPUT_DIR/report.csv"`,
		object{"stdin": encoded(object{"subtasks": subtasks}), "inputs": "*.csv", "sandbox": true},
	))
	issue := s.assign(parent, "Load the days")
	s.reaches(issue, "done")
	if got := s.report(issue); got != rows {
		s.Errorf("the join has the rows %q", got)
	}
}
