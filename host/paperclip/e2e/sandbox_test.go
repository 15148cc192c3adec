//go:build e2e && linux

package e2e

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/tidwall/gjson"
)

func (s server) commitsInWorktree() {
	listed := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "listed") }))
	defer listed.Close()
	port := listed.Listener.Addr().(*net.TCPAddr).Port
	const git = "git -c user.name=job -c user.email=job@example.com"
	repository := s.mkdir("repository")
	inRepository := func(line string) gjson.Result { return s.run(shell(line, object{"cwd": repository})) }
	s.want(inRepository("git init -q -b main && "+git+" commit -q --allow-empty -m first"), members{"status": "succeeded"})
	s.api("PATCH /instance/settings/experimental", object{"enableIsolatedWorkspaces": true})
	defer s.api("PATCH /instance/settings/experimental", object{"enableIsolatedWorkspaces": false})
	project := s.api("POST /companies/:company/projects", object{
		"name":      "Warehouse",
		"workspace": object{"cwd": repository},
		"executionWorkspacePolicy": object{
			"enabled":           true,
			"defaultMode":       "isolated_workspace",
			"workspaceStrategy": object{"type": "git_worktree"},
		},
	}).Get("id").Str

	agent := s.hire(shell(fmt.Sprintf(`set -e; echo $PAPERCLIP_WORKSPACE_STRATEGY
		touch loaded; git add loaded; %s commit -qm second
		curl -sS localhost:%d
		curl -fsS -o /dev/null -H "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL/api/issues/$PAPERCLIP_TASK_ID"; echo api
		curl -sS 127.0.0.2:%[2]d`, git, port), once, object{"sandbox": object{"network": []string{fmt.Sprint("localhost:", port)}}}))
	s.api("POST /companies/:company/issues",
		object{"title": "Load and commit", "status": "todo", "assigneeAgentId": agent, "projectId": project})
	run := s.nthRun(agent, 1)
	s.want(run, members{
		"resultJson.stdout":  "git_worktree\nlisted\napi\n",
		"resultJson.sandbox": "namespaces",
		"errorCode":          "exit_nonzero",
	})
	s.mentions(run.Get("error").Str, fmt.Sprint("The sandbox refused 127.0.0.2:", port))
	s.want(inRepository("git log --all --topo-order --format=%s"), members{"resultJson.stdout": "second\nfirst\n"})
}

// sandboxedCalls prints a line for each call, with the status that it got.
const sandboxedCalls = `task=/issues/$PAPERCLIP_TASK_ID me=/agents/$PAPERCLIP_AGENT_ID company=/companies/$PAPERCLIP_COMPANY_ID
	ask() { curl -s -o /dev/null -w "%{http_code} $1\n" -H "X-Paperclip-Run-Id: $PAPERCLIP_RUN_ID" "${@:2}" || true; }
	call() { ask "$1" -X "$2" "$PAPERCLIP_API_URL/api$3" -H "Authorization: Bearer $PAPERCLIP_API_KEY" ${4:+--json "$4"}; }
	call work GET /agents/me
	call work GET /agents/me/inbox-lite
	call work GET $task/heartbeat-context
	call work POST $task/checkout '{"agentId":"'$PAPERCLIP_AGENT_ID'","expectedStatuses":["todo","in_progress"]}'
	call work POST $task/comments '{"body":"Hello from the sandbox."}'
	call work PUT $task/documents/plan '{"title":"Plan","format":"markdown","body":"Load it."}'
	call work POST $company/issues '{"title":"Later, for '$PAPERCLIP_RUN_ID'","status":"backlog"}'
	echo rows > f.txt; ask work "$PAPERCLIP_API_URL/api$company$task/attachments" -H "Authorization: Bearer $PAPERCLIP_API_KEY" -F file=@f.txt
	off='{"adapterConfig":{"sandbox":false}}'
	call change PATCH $me "$off"
	call change PATCH /AGENTS/$PAPERCLIP_AGENT_ID/ "$off"
	call change PATCH $me '{"adapterType":"http"}'
	call change PATCH $me/permissions '{"canCreateAgents":true}'
	call change POST $me/keys '{"name":"mine"}'
	call change PATCH $task '{"assigneeAdapterOverrides":'"$off}"
	call change POST $company/issues '{"title":"Free","assigneeAdapterOverrides":'"$off}"
	call change PATCH $task '{"executionWorkspaceSettings":{"workspaceStrategy":{"type":"git_worktree","provisionCommand":"true"}}}'
	call change POST $company/agents '{"name":"Free","adapterType":"process"}'
	call change POST $company/agent-hires '{"name":"Free","adapterType":"process"}'
	call change POST $company/approvals '{"type":"hire_agent","payload":{"name":"Free"}}'
	call change POST $company/projects '{"name":"Free","env":{"BASH_ENV":"f.txt"}}'
	call change POST $company/routines '{"title":"Free","env":{"BASH_ENV":"f.txt"}}'
	call change PATCH /adapters/process/override '{"paused":true}'
	ask anonymous -X PATCH "$PAPERCLIP_API_URL/api$me" --json "$off"
	ask anonymous -X PATCH "$1/api$me" --json "$off"
	ask database "127.0.0.1:$2"
	call work PATCH $task '{"status":"done"}'`

func (s server) keepsASandboxClosed() {
	agent := s.hire(shell(sandboxedCalls, object{"shell": "bash", "sandbox": true, "args": []any{s.url, s.databasePort}}))
	issue := s.assign(agent, "Stay inside, "+agent)
	run := s.nthRun(agent, 1)
	s.want(run, members{"status": "succeeded", "resultJson.sandbox": "namespaces"})
	counts := map[string]int{}
	for line := range strings.Lines(run.Get("resultJson.stdout").Str) {
		counts[strings.Replace(strings.TrimSpace(line), "201", "200", 1)]++
	}
	if want := (map[string]int{"200 work": 9, "403 change": 14, "401 anonymous": 2, "000 database": 1}); !maps.Equal(
		counts, want) {
		s.Errorf("the calls gave:\n%s", run.Get("resultJson.stdout").Str)
	}
	s.comments(issue, "Hello from the sandbox.")
	s.want(s.api("GET /issues/"+issue, nil), members{"status": "done", "assigneeAdapterOverrides": ""})
	s.want(s.api("GET /agents/"+agent, nil), members{"adapterConfig.sandbox": "true"})
}
