//go:build linux

package plugin

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func variablesOf(r run) map[string]string {
	variables := map[string]string{}
	for line := range strings.Lines(r.succeeds().out) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		variables[name] = value
	}
	return variables
}

func TestEnvironmentPrecedence(t *testing.T) {
	k := newKit(t)
	req := k.request(`{"command":"env","env":{
		"OVERRIDDEN":"config", "PLAIN":{"type":"plain","value":"x"}, "PORT":5432, "FLAG":false, "EMPTY":"",
		"PAPERCLIP_RUN_ID":"stale", "PAPERCLIP_API_KEY":"from-config", "PAPERCLIP_SCRATCH_DIR":"/scratch",
		"PAPERCLIP_CONNECTION_INSTRUCTIONS_FILE":"/mine", "TOOL":"config"}}`)
	req.AuthToken, req.APIURL, req.RunEnv = "", "http://127.0.0.1:3100", map[string]string{"TOOL": "run"}
	req.HostEnv = []string{
		"PATH=/usr/bin:/bin", "KEPT=host", "OVERRIDDEN=host", "PLUGIN_OF_SOME_CI=host", "PAPERCLIP_LISTEN_PORT=3100",
		"PAPERCLIP_TASK_ID=stale", "PAPERCLIP_API_KEY=stale", "PLUGIN_CLIENT_CERT=x", "CLAUDECODE=1", "PAPERCLIPAI_CMD=x",
	}
	got := variablesOf(k.send(req))
	delete(got, "PAPERCLIP_CONTEXT_FILE")
	delete(got, "PAPERCLIP_RESULT_FILE")
	delete(got, "PAPERCLIP_PROGRESS_FILE")
	delete(got, "PAPERCLIP_OUTPUT_DIR")
	equal(t, "the environment", fmt.Sprint(got), fmt.Sprint(map[string]string{
		"PATH":                                   "/usr/bin:/bin",
		"KEPT":                                   "host",
		"OVERRIDDEN":                             "config",
		"PLUGIN_OF_SOME_CI":                      "host",
		"PAPERCLIP_LISTEN_PORT":                  "3100",
		"PLAIN":                                  "x",
		"PORT":                                   "5432",
		"FLAG":                                   "false",
		"EMPTY":                                  "",
		"TOOL":                                   "run",
		"PYTHONUNBUFFERED":                       "1",
		"PWD":                                    k.work,
		"LANG":                                   "C.UTF-8",
		"PAPERCLIP_ATTEMPT":                      "1",
		"PAPERCLIP_RUN_ID":                       "run-1",
		"PAPERCLIP_AGENT_ID":                     "agent-1",
		"PAPERCLIP_COMPANY_ID":                   "company-1",
		"PAPERCLIP_API_URL":                      "http://127.0.0.1:3100",
		"PAPERCLIP_SCRATCH_DIR":                  "/scratch",
		"PAPERCLIP_CONNECTION_INSTRUCTIONS_FILE": "",
	}))
}

func TestInheritEnv(t *testing.T) {
	k := newKit(t)
	for inherit, want := range map[string]string{`true`: "C a b c", `false`: "C", `["AWS_*","OTHER"]`: "C a b", `[]`: "C"} {
		req := k.request(`{"command":"echo $LC_TIME $AWS_REGION $OTHER $THIRD","shell":true,"inheritEnv":` + inherit + `}`)
		req.HostEnv = []string{"LC_TIME=C", "AWS_REGION=a", "OTHER=b", "THIRD=c"}
		k.send(req).prints(want + "\n")
	}
}

func TestVariablesFromContext(t *testing.T) {
	k := newKit(t)
	req := k.request(`{"command":"env"}`)
	req.Context = []byte(
		`{"issueId":"i-1","wakeReason":"assigned","commentId":"c-1","approvalId":"a-1","approvalStatus":"a\u0000",
		"issueIds":["i-1","i-2"],"paperclipIssue":{"workMode":"planning"},"paperclipWake":{"n":1},"paperclipWorkspaces":[ ],
		"paperclipRuntimeServices":[{"url":"u"}],"paperclipRuntimePrimaryUrl":"u",
		"paperclipWorkspace":{"cwd":"/w","branchName":"main","repoRef":null,"agentHome":"/home/a"}}`,
	)
	got := variablesOf(k.send(req))
	for name, want := range map[string]string{
		"TASK_ID": "i-1", "WAKE_REASON": "assigned", "WAKE_COMMENT_ID": "c-1", "APPROVAL_ID": "a-1", "LINKED_ISSUE_IDS": "i-1,i-2",
		"ISSUE_WORK_MODE": "planning", "WAKE_PAYLOAD_JSON": `{"n":1}`, "RUNTIME_SERVICES_JSON": `[{"url":"u"}]`,
		"RUNTIME_PRIMARY_URL": "u", "WORKSPACE_CWD": "/w", "WORKSPACE_BRANCH": "main",
	} {
		equal(t, name, got["PAPERCLIP_"+name], want)
	}
	equal(t, "AGENT_HOME", got["AGENT_HOME"], "/home/a")
	for _, name := range []string{"WORKSPACES_JSON", "WORKSPACE_REPO_REF", "APPROVAL_STATUS"} {
		if value, set := got["PAPERCLIP_"+name]; set {
			t.Errorf("%s is set to %q", name, value)
		}
	}
}

func TestLongThreadReachesTheFileButNotTheEnvironment(t *testing.T) {
	k := newKit(t)
	req := k.request(shell(`echo "${PAPERCLIP_WAKE_PAYLOAD_JSON-unset}"; tr -cd '#' < "$PAPERCLIP_CONTEXT_FILE" | wc -c`))
	req.Context = []byte(`{"paperclipWake":{"body":"` + strings.Repeat("#", 5e6) + `"}}`)
	k.send(req).prints("unset\n5000000\n")
}

func TestPrivateFiles(t *testing.T) {
	k := newKit(t)
	req := k.request(shell(`c=$PAPERCLIP_CONTEXT_FILE i=$PAPERCLIP_CONNECTION_INSTRUCTIONS_FILE
		dirname "$c"; stat -c %a "$(dirname "$c")" "$c" "$i" >&2; cp "$c" context; cp "$i" instructions`))
	req.Context = []byte(`{"connectionInstructions":{"text":"Use it."},"note":"made-up-run-token"}`)
	req.Session = []byte(`{"cursor":7}`)
	r := k.send(req).succeeds()
	equal(t, "the modes", r.err, "700\n600\n600\n")
	equal(t, "whether the directory is left", exists(strings.TrimSpace(r.out)), false)
	equal(t, "the context file", k.read(filepath.Join(k.work, "context")),
		`{"runId":"run-1","agent":{"id":"agent-1","companyId":"company-1","name":"etl"},`+
			`"context":{"connectionInstructions":{"text":"Use it."},"note":"***"},"session":{"cursor":7}}`+"\n")
	equal(t, "the instructions", k.read(filepath.Join(k.work, "instructions")),
		fmt.Sprintf(`{"digest":"%x","text":"Use it."}`, sha256.Sum256([]byte("Use it."))))
}

func TestPrivateDirectoryDoesWithoutANameThatIsTaken(t *testing.T) {
	k := newKit(t)
	t.Setenv("TMPDIR", filepath.Dir(k.write("tmp/other", "")))
	usual := filepath.Dir(filepath.Dir(k.sh(`echo "$PAPERCLIP_RESULT_FILE"`).succeeds().out))
	k.adapter.Close()
	k.must(os.Symlink(k.dir, usual))
	lacks(t, "the directory", newKit(t).sh(`echo "$PAPERCLIP_RESULT_FILE"`).succeeds().out, usual+"/")
}

func TestPrivateDirectoryGoesWhateverIsInIt(t *testing.T) {
	k := newKit(t)
	t.Setenv("TMPDIR", filepath.Dir(k.write("tmp/other", "")))
	kept := k.write("kept/file", "kept")
	k.sh(`cd "$(dirname "$PAPERCLIP_RESULT_FILE")"; mkdir -p a/b; touch a/b/c; ln -s "$OLDPWD/kept" link; chmod 0 a/b a .`).
		succeeds()
	k.adapter.Close()
	entries, _ := os.ReadDir(os.TempDir())
	equal(t, "entries in TMPDIR", len(entries), 1)
	equal(t, "the file behind the link", k.read(kept), "kept")
}

func TestProcessManagersChannelIsNotInherited(t *testing.T) {
	k := newKit(t)
	req := k.request(object{"command": "node", "args": []string{"-p", "process.env.NOTIFY_SOCKET"}})
	req.HostEnv = append(os.Environ(), "NODE_CHANNEL_FD=3", "NOTIFY_SOCKET=/run/notify")
	k.send(req).prints("undefined\n")
}

func TestCallToThisMachinesAPISkipsTheProxy(t *testing.T) {
	k := newKit(t)
	for _, c := range []struct{ api, env, want string }{
		{"http://127.0.0.1:3100", "http_proxy=http://proxy.test", "127.0.0.1 127.0.0.1"},
		{"http://[::1]:3100", "HTTPS_PROXY=http://proxy.test NO_PROXY=a.test", "a.test,::1 a.test,::1"},
		{"http://localhost", "all_proxy=http://proxy.test no_proxy=*", "* *"},
		{"https://paperclip.test", "https_proxy=http://proxy.test no_proxy=a.test", "a.test "},
		{"http://127.0.0.1:3100", "A=b", " "},
	} {
		req := k.request(shell(`echo "$no_proxy $NO_PROXY"`))
		req.APIURL, req.HostEnv = c.api, strings.Fields(c.env)
		k.send(req).prints(c.want + "\n")
	}
}
