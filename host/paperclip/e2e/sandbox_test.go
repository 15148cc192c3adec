//go:build e2e && linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"

	"github.com/tidwall/gjson"
)

func (s server) commitsInWorktree() {
	listed := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "listed") }))
	defer listed.Close()
	port := listed.Listener.Addr().(*net.TCPAddr).Port
	const git = "git -c user.name=job -c user.email=job@example.com"
	repository := s.mkdir("repository")
	inRepository := func(line string) gjson.Result { return s.run(shell(line, object{"cwd": repository})) }
	s.want(inRepository("git init -q -b main && "+git+" commit -q --allow-empty -m first"), members{"status": "succeeded"})
	s.api("PATCH /instance/settings/experimental", object{"enableIsolatedWorkspaces": true})
	defer s.api("PATCH /instance/settings/experimental", object{"enableIsolatedWorkspaces": false})
	project := s.api("POST /companies/:company/projects", object{
		"name": "Warehouse", "workspace": object{"cwd": repository},
		"executionWorkspacePolicy": object{"enabled": true, "defaultMode": "isolated_workspace", "workspaceStrategy": object{"type": "git_worktree"}},
	}).Get("id").Str

	agent := s.hire(shell(fmt.Sprintf(`set -e; echo $PAPERCLIP_WORKSPACE_STRATEGY
		touch loaded; git add loaded; %s commit -qm second
		curl -sS localhost:%d
		curl -fsS -o /dev/null -H "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL/api/issues/$PAPERCLIP_TASK_ID"; echo api
		curl -sS 127.0.0.2:%[2]d`, git, port), once, object{"sandbox": object{"network": []string{fmt.Sprint("localhost:", port)}}}))
	s.api("POST /companies/:company/issues", object{"title": "Load and commit", "status": "todo", "assigneeAgentId": agent, "projectId": project})
	run := s.nthRun(agent, 1)
	s.want(run, members{"resultJson.stdout": "git_worktree\nlisted\napi\n", "resultJson.sandbox": "namespaces", "errorCode": "exit_nonzero"})
	s.mentions(run.Get("error").Str, fmt.Sprint("The sandbox refused 127.0.0.2:", port))
	s.want(inRepository("git log --all --topo-order --format=%s"), members{"resultJson.stdout": "second\nfirst\n"})
}
