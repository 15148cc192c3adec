//go:build e2e && linux

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// signUp makes the first user of an authenticated server its admin, and takes that user's key and cookie.
func (s server) signUp() {
	body := `{"name":"Admin","email":"admin@example.test","password":"` + s.secret + `"}`
	request, err := http.NewRequest(http.MethodPost, s.url+"/api/auth/sign-up/email", strings.NewReader(body))
	s.must(err)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Origin": {s.url}}
	response, err := http.DefaultClient.Do(request)
	s.must(err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	s.must(err)
	if len(response.Cookies()) == 0 {
		s.Fatalf("signing up gave %s", answer)
	}
	s.user, s.cookie = gjson.GetBytes(answer, "user.id").Str, response.Cookies()[0].Name+"="+response.Cookies()[0].Value
	headers := members{"Cookie": s.cookie, "Origin": s.url}
	_, err = s.send("POST /bootstrap/claim", []byte("{}"), headers)
	s.must(err)
	answer, err = s.send("POST /board-api-keys", []byte(`{"name":"test"}`), headers)
	s.must(err)
	s.key = gjson.GetBytes(answer, "token").Str
}

func (s server) exampleConfig(name string) object {
	if !strings.HasSuffix(name, ".json") {
		name += "/agent.json"
	}
	text, err := os.ReadFile("../../../examples/" + name)
	s.must(err)
	return gjson.GetBytes(text, "adapterConfig").Value().(object)
}

// routine makes one with a single variable.
func (s server) routine(agent, title, variable, fallback string) string {
	s.Helper()
	return s.api("POST /companies/:company/routines", object{
		"title":           title,
		"assigneeAgentId": agent,
		"variables":       []object{{"name": variable, "type": "text", "defaultValue": fallback}},
	}).Get("id").Str
}

// answer chooses for the task's only question. Without a choice it types.
func (s server) answer(issue, choice string) {
	s.Helper()
	questions, reply := "/issues/"+issue+"/interactions",
		object{"questionId": "question", "optionIds": strings.Fields(choice)}
	if choice == "" {
		reply["otherText"] = "North $HOME"
	}
	s.api("POST "+questions+"/"+s.api("GET "+questions, nil).Get("0.id").Str+"/respond",
		object{"answers": []object{reply}})
}

// deliveries returns the unfinished ones whose names, AGENT_TASK, match the pattern.
func (s server) deliveries(pattern string) []string {
	found, _ := filepath.Glob(s.path("external-adapters/runs/deliveries/" + pattern))
	return found
}

func (s server) reaches(issue, status string) {
	s.Helper()
	testbed.Until(s, "the task to be "+status,
		func() bool { return s.api("GET /issues/"+issue, nil).Get("status").Str == status })
}

// settles waits until the task has the status and its agent has nothing left to do, after exactly that many runs.
func (s server) settles(agent, issue, status string, runs int) {
	s.Helper()
	var all gjson.Result
	var now string
	defer func() {
		if s.Failed() {
			s.Logf("the task is %s, after the runs %s", now, all.Get(
				"#.[status,contextSnapshot.wakeReason,contextSnapshot.source,invocationSource,createdAt,startedAt,finishedAt,error]",
			))
		}
	}()
	testbed.Until(s, "the task to be "+status, func() bool {
		now = s.api("GET /issues/"+issue, nil).Get("status").Str
		// Paperclip queues any further wake before it marks the agent as no longer running.
		busy := s.api("GET /agents/"+agent, nil).Get("status").Str == "running"
		all = s.api("GET /companies/:company/heartbeat-runs?agentId="+agent, nil)
		return now == status && !busy && int(all.Get("#").Int()) >= runs && !slices.ContainsFunc(all.Array(), isUnderWay)
	})
	// Paperclip's own sweep may queue a second run for a slow reviewer, and cancels that unstarted.
	isSwept := func(run gjson.Result) bool {
		return run.Get("contextSnapshot.wakeReason").Str == "execution_review_participant_recovery" &&
			run.Get("startedAt").Str == ""
	}
	if count := len(slices.DeleteFunc(all.Array(), isSwept)); count != runs {
		s.Errorf("the agent had %d runs, want %d", count, runs)
	}
}

// comments waits until the task's comments mention all the parts.
func (s server) comments(issue string, parts ...string) {
	s.Helper()
	testbed.Until(s, fmt.Sprintf("comments with %q", parts), func() bool {
		text := fmt.Sprint(s.api("GET /issues/"+issue+"/comments", nil).Get("#.body").Value())
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
	})
}

// seesOnTaskPage waits in a browser for the texts, and saves a screenshot. With -short it asks the API for them.
func (s server) seesOnTaskPage(issue, screenshot string, texts ...string) {
	s.Helper()
	if testing.Short() {
		testbed.Until(s, fmt.Sprintf("the task to show %q", texts), func() bool {
			shown := s.api("GET /companies/:company/live-runs", nil).Raw
			for _, list := range []string{"comments", "attachments", "interactions"} {
				shown += s.api("GET /issues/"+issue+"/"+list, nil).Raw
			}
			return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
		})
		return
	}
	identifier := s.api("GET /issues/"+issue, nil).Get("identifier").Str
	prefix, _, _ := strings.Cut(identifier, "-")
	file, _ := filepath.Abs("../../../dist/screenshots/" + screenshot)
	args := append([]string{"task-page.test.mjs", s.url + "/" + prefix + "/issues/" + identifier, s.cookie, file},
		texts...)
	if output, err := exec.Command("node", args...).CombinedOutput(); err != nil {
		s.Errorf("%v\n%s", err, output)
	}
}
