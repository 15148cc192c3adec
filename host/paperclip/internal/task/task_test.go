package task

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// stub is an adapter that gives a fixed result. The e2e tests use the real one, and a real server.
type stub struct {
	shared.Adapter
	result   shared.Result
	events   []shared.Event
	requests []shared.Request
}

func (*stub) Describe(context.Context) (shared.Description, error) {
	return shared.Description{Type: "process"}, nil
}

func (s *stub) Execute(_ context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	s.requests = append(s.requests, req)
	for _, event := range s.events {
		sink.Send(event)
	}
	return s.result, nil
}

// attempt is a finished run, with the calls that it made as "METHOD PATH BODY".
type attempt struct {
	Outcome
	calls []string
}

// execute runs against a server that gives, for "METHOD PATH", a JSON body or an HTTP status. It gives {} for the rest.
func execute(t *testing.T, adapter *stub, config, context string, answers map[string]any) (a attempt) {
	var mu sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := r.Method + " " + strings.TrimPrefix(r.URL.Path, "/api")
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		a.calls = append(a.calls, strings.TrimSpace(call+" "+string(body)))
		switch answer := answers[call].(type) {
		case int:
			http.Error(w, `{"error":"no, made-up-token"}`, answer)
		case string:
			_, _ = io.WriteString(w, answer)
		default:
			_, _ = io.WriteString(w, "{}")
		}
	}))
	defer server.Close()
	runner := Runner{Adapter: adapter}
	a.Outcome = runner.Execute(t.Context(), shared.Request{
		RunID: "r", Agent: shared.Agent{ID: "a", CompanyID: "c"}, APIURL: server.URL, AuthToken: "made-up-token", Config: []byte(config), Context: []byte(context),
	}, nil, nil)
	runner.Wait()
	return a
}

func (a attempt) count(prefix string) int {
	return len(slices.DeleteFunc(slices.Clone(a.calls), func(call string) bool { return !strings.HasPrefix(call, prefix) }))
}

func (a attempt) warnings() string { return gjson.GetBytes(a.ResultJSON, "adapterWarnings").Raw }

const assigned = `{"taskId":"t","wakeReason":"issue_assigned"}`

func TestRunOn(t *testing.T) {
	const answered = `"wakeReason":"issue_commented","interactionId":"i","executionContinuation":{"interactionOutcomes":[
		{"id":"old","result":{"answers":[{"optionIds":["no"]}]}},{"id":"i","result":{"answers":[{"optionIds":["yes"]}]}}]}`
	for context, want := range map[string]string{
		`"wakeReason":"issue_assigned"`:                      "task",
		`"wakeReason":"transient_failure_retry"`:             "task",
		`"wakeReason":"issue_recovery_action_restored"`:      "task",
		`"wakeReason":"issue_reopened_via_comment"`:          "comment",
		`"wakeReason":"heartbeat_timer"`:                     "timer",
		`"wakeReason":"please"`:                              "manual",
		`"wakeReason":"missing_issue_comment"`:               "",
		`"wakeReason":"some_news","wakeSource":"automation"`: "",
		`"wakeReason":"issue_children_completed"`:            "task comment timer manual",
		answered: "task comment timer manual",
	} {
		var ran []string
		for _, wake := range []string{"task", "comment", "timer", "manual"} {
			adapter := &stub{}
			a := execute(t, adapter, `{"runOn":["`+wake+`"]}`, "{"+context+"}", nil)
			if len(adapter.requests) == 0 && (a.ErrorCode != "" || !strings.Contains(a.Summary, "runOn")) {
				t.Errorf("a skipped wake gave %+v", a.Result)
			}
			for _, req := range adapter.requests {
				if ran = append(ran, wake); (req.Answer.Key == "yes") != (context == answered) {
					t.Errorf("%s gave the answer %q", context, req.Answer.Key)
				}
			}
		}
		adapter := &stub{}
		if execute(t, adapter, `{"runOn":""}`, "{"+context+"}", nil); strings.Join(ran, " ") != want || len(adapter.requests) != 1 {
			t.Errorf("%s runs on %v, want %q; by default it ran %d times", context, ran, want, len(adapter.requests))
		}
	}
	if a := execute(t, &stub{}, `{"runOn":"tasks"}`, assigned, nil); a.ErrorCode != shared.CodeInvalidConfig {
		t.Errorf("a misspelt wake gave %+v", a.Result)
	}
}

func TestParametersAreFetchedOrNothingStarts(t *testing.T) {
	const routineTask = `{"originKind":"routine_execution","originId":"o","originRunId":"2"}`
	const triggers = `[{"id":"3","triggerPayload":{"n":3}},{"id":"2","triggerPayload":{"n":2}}]`
	const first, later = `{"taskId":"t","source":"routine.dispatch"}`, `{"taskId":"t","wakeReason":"transient_failure_retry"}`
	for _, test := range []struct {
		context        string
		issue, routine any
		want           string
	}{
		{first, routineTask, triggers, `{"n":2}`},
		{later, routineTask, triggers, `{"n":2}`},
		{later, `{"originKind":"manual"}`, nil, ""},
		{later, 403, nil, ""},
		{later, 503, nil, "refused transient_upstream"},
		{first, 403, nil, "refused "},
		{first, routineTask, 500, "refused transient_upstream"},
		{first, routineTask, "[]", "refused "},
		{first, routineTask, `[{"id":"2","triggerPayload":{"cut":"of`, "refused "},
	} {
		adapter := &stub{}
		a := execute(t, adapter, "{}", test.context, map[string]any{"GET /issues/t": test.issue, "GET /routines/o/runs": test.routine})
		got := "refused " + a.ErrorFamily
		if len(adapter.requests) > 0 {
			got = string(adapter.requests[0].Params)
		} else if !a.Repeatable || strings.Contains(a.ErrorMessage, "made-up") {
			t.Errorf("the refusal is %+v", a.Outcome)
		}
		if got != test.want {
			t.Errorf("%+v gave %q", test, got)
		}
	}
}

func TestFailedCallIsRepeatedOnlyIfHarmlessAndKeepsTheResult(t *testing.T) {
	a := execute(t, &stub{
		events: []shared.Event{{Attachment: &shared.Attachment{Name: "a\"\r\nX: 1.csv", ContentType: "text/csv\r\nY: 2", Data: []byte("1")}}},
		result: shared.Result{Summary: "kept", Question: []byte(`{"prompt":"?","choices":[{"key":"y"}]}`), Subtasks: []shared.Subtask{{Title: "Check"}}},
	}, `{"closeIssueOnSuccess":true}`, assigned, map[string]any{
		"POST /companies/c/issues/t/attachments": 502, "POST /issues/t/interactions": 502, "POST /issues/t/children": 502,
	})
	if got := fmt.Sprint(a.count("POST /companies"), a.count("POST /issues/t/interactions"), a.count("POST /issues/t/children"), a.count("PATCH")); got != "1 3 1 0" {
		t.Errorf("the calls are %q", a.calls)
	}
	if strings.Contains(a.calls[0], "\nX:") || strings.Contains(a.calls[0], "\nY:") {
		t.Errorf("a name or a type became a header: %s", a.calls[0])
	}
	if a.ErrorCode != "" || a.Summary != "kept" || strings.Count(a.warnings(), "answered 502: no, ***") != 3 {
		t.Errorf("the result is %+v, with the warnings %s", a.Result, a.warnings())
	}
}

func TestCloseOnSuccess(t *testing.T) {
	const inProgress = `{"status":"in_progress","assigneeAgentId":"a"}`
	for _, test := range []struct {
		answers map[string]any
		want    string
	}{
		{map[string]any{"GET /issues/t": inProgress, "GET /issues/t/interactions": `[{"status":"answered"}]`}, "done"},
		{map[string]any{"GET /issues/t": inProgress, "GET /issues/t/interactions": `[{"status":"pending"}]`}, "in_review"},
		{map[string]any{"GET /issues/t": inProgress, "GET /issues/t/approvals": `[{"status":"pending"}]`}, "in_review"},
		{map[string]any{"GET /issues/t": inProgress, "GET /issues/t/approvals": 403}, ""},
		{map[string]any{"GET /issues/t": `{"status":"in_progress","blockedBy":[{"status":"todo"}]}`}, "blocked"},
		{map[string]any{"GET /issues/t": `{"status":"in_progress","assigneeAgentId":"other"}`}, ""},
		{map[string]any{"GET /issues/t": `{"status":"cancelled"}`}, ""},
	} {
		a := execute(t, &stub{}, `{"closeIssueOnSuccess":true}`, assigned, test.answers)
		if got := gjson.Get(strings.TrimPrefix(a.calls[len(a.calls)-1], "PATCH /issues/t "), "status").Str; got != test.want {
			t.Errorf("%v gave the calls %q, want the status %q", test.answers, a.calls, test.want)
		}
	}
}

func TestOnlyASafeFailureIsRepeatable(t *testing.T) {
	for _, test := range []struct {
		config string
		result shared.Result
		want   string
	}{
		{`{"safeToRepeat":true}`, shared.Result{ErrorCode: shared.CodeExitNonzero, ExitCode: new(75)}, "true transient_upstream false"},
		{`{"safeToRepeat":true}`, shared.Result{ErrorCode: shared.CodeReportedFailure, ErrorFamily: "provider_quota"}, "true provider_quota false"},
		{`{"safeToRepeat":true}`, shared.Result{ErrorCode: shared.CodeTimeout}, "true  false"},
		{`{"safeToRepeat":true}`, shared.Result{ErrorCode: shared.CodeCancelled, ExitCode: new(75)}, "false  false"},
		{`{"safeToRepeat":true}`, shared.Result{}, "false  false"},
		{`{}`, shared.Result{ErrorCode: shared.CodeExitNonzero, ExitCode: new(75)}, "false  true"},
	} {
		a := execute(t, &stub{result: test.result}, test.config, assigned, nil)
		if got := fmt.Sprintf("%v %s %v", a.Repeatable, a.ErrorFamily, strings.Contains(a.warnings(), "safeToRepeat")); got != test.want {
			t.Errorf("%+v gave %q", test, got)
		}
	}
}
