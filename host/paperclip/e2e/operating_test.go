//go:build e2e && linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func (s server) servesAnotherAdapter(binaries string) {
	site := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "all is well ", r.URL.RawQuery) }))
	defer site.Close()
	const httpCheck, secret = testbed.Module + "/examples/http-check", "made-up-value-of-the-site"
	s.manage(binaries, "install", testbed.Build(s, httpCheck))
	s.mentions(s.manage(binaries, "paperclip", "install", "--type", "http_check"), "Tested by http_check 1.0.0")
	s.want(s.api("GET /adapters/http_check/config-schema", nil),
		members{"fields.0.key": "url", `fields.#(key=="closeIssueOnSuccess").type`: "toggle"})
	for status, config := range map[string]object{"pass": {"url": site.URL, "runOn": "task"}, "fail": {"url": site.URL, "sandbox": true}} {
		s.want(s.api("POST /companies/:company/adapters/http_check/test-environment", object{"adapterConfig": config}),
			members{"status": status})
	}

	secretID := s.api("POST /companies/:company/secrets", object{"name": "site", "value": secret}).Get("id").Str
	agent := s.api("POST /companies/:company/agents", object{"name": "Monitor", "adapterType": "http_check", "adapterConfig": object{
		"url":                 site.URL + "?" + secret,
		"contains":            "well",
		"closeIssueOnSuccess": true,
		"env":                 object{"KEY": object{"type": "secret_ref", "secretId": secretID}},
	}}).
		Get("id").
		Str
	issue := s.assign(agent, "Check the site")
	s.settles(agent, issue, "done", 1)
	s.comments(issue, "?*** is up (200).")
	s.mentions(s.log(s.nthRun(agent, 1).Get("id").Str, "stdout"), "all is well ***")

	s.manage(binaries, "install", testbed.Build(s, httpCheck, "main.version=1.1.0"))
	testbed.Until(s, "the swap", func() bool {
		report := s.api("POST /companies/:company/adapters/http_check/test-environment",
			object{"adapterConfig": object{"url": site.URL}})
		return strings.Contains(report.Raw, "http_check 1.1.0")
	})
	s.want(gjson.Parse(s.manage(binaries, "paperclip", "status", "--json")), members{
		"#.type":       `["http_check","process"]`,
		"0.version":    "1.1.0",
		"0.agents":     "1",
		"0.fallenBack": "false",
		"1.fallenBack": "false",
	})
	s.manage(binaries, "paperclip", "uninstall", "--type", "http_check")
	output, err := s.cli(binaries, "paperclip", "status")
	s.mentions(output, "http_check", "fallen back to the built-in")
	if err == nil {
		s.Error("status succeeded with an agent that has fallen back")
	}
	s.api("DELETE /agents/"+agent, nil)
}

func (s server) showsAPausedOverride(binaries string) {
	s.api("PATCH /adapters/process/override", object{"paused": true})
	defer s.api("PATCH /adapters/process/override", object{"paused": false})
	output, _ := s.cli(binaries, "paperclip", "status")
	s.mentions(output, "fallen back to the built-in", "override is paused")
}

func (s server) findsAndStopsARun(binaries string) {
	agent := s.hireAs("Slow loader", shell(`mkdir started || exit; trap 'echo cleaned; exit' TERM
		echo "half way" > $PAPERCLIP_PROGRESS_FILE; sleep 999 & wait`, object{"cwd": s.mkdir("jobs/slow")}), nil)
	issue := s.assign(agent, "Load slowly")
	var listed gjson.Result
	testbed.Until(s, "the run's progress", func() bool {
		output, _ := s.cli(binaries, "ps", "--json")
		listed = gjson.Get(output, `#(agentName=="Slow loader")`)
		return listed.Get("progress").Str == "half way"
	})
	s.want(listed,
		members{"id": s.runsOf(agent)[0], "taskId": issue, "task": s.api("GET /issues/"+issue, nil).Get("identifier").Str})
	s.manage(binaries, "stop", listed.Get("id").Str[:8])
	s.want(s.nthRun(agent, 1), members{"status": "failed", "errorCode": "cancelled", "resultJson.stdout": "cleaned\n"})
	s.comments(issue, "an operator stopped it")
	s.reaches(issue, "blocked")
	// Paperclip's sweep for stranded tasks can see a new one before its first wake, and add a second.
	for _, later := range s.runsOf(agent)[1:] {
		s.want(s.ended(later), members{"contextSnapshot.source": "issue.assigned_todo_liveness_dispatch"})
	}
}

func (s server) followsTheManual(binaries string) {
	dir := s.mkdir("first-agent")
	env := append(os.Environ(), "PATH="+binaries+":"+os.Getenv("PATH"), "PAPERCLIP_HOME="+s.home,
		"PAPERCLIP_API_URL="+s.url, "COMPANY="+s.company, "AGENT="+s.hire(shell("true")), "EMAIL=admin@example.test",
		"PASSWORD="+s.secret)
	s.mentions(testbed.FollowPage(s, "../../../docs/recipes.md", &exec.Cmd{Dir: dir, Env: env}, "sh server"), "in use")
	s.want(s.api("GET /companies/:company/routines", nil), members{"0.triggers.0.cronExpression": "0 2 * * *"})

	// The first steps run as whoever runs the test, who may not be the server's user.
	testbed.FollowPage(s, "../../../docs/tutorial.md",
		&exec.Cmd{Dir: dir, Env: append(slices.Clone(env), "PAPERCLIP_HOME="+testbed.Dir(s))}, "sh")
	testbed.FollowPage(s, "../../../docs/tutorial.md",
		&exec.Cmd{Dir: dir, Env: append(env, "PAPERCLIP_API_KEY="+s.key)}, "sh server")
	issue := s.assign(s.api("GET /companies/:company/agents", nil).Get(`#(name=="Counter").id`).Str, "Count the lamps")
	s.reaches(issue, "done")
	s.comments(issue, "Found 2 orders.")
	s.want(s.api("GET /issues/"+issue+"/attachments", nil), members{"0.originalFilename": "matches.txt"})
}
