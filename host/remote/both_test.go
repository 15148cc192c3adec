//go:build targets && linux

package remote

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/adaptertest"
)

// testMachine runs what holds on every target, and the machine's own cases. Those that disturb it have it to
// themselves.
func testMachine(t *testing.T, m *testbed.Machine, user string, own, ownDisturbing map[string]func(*kit)) {
	t.Run("conformance", func(t *testing.T) {
		k := newKit(t, m, user, object{"binary": ""})
		t.Setenv(shared.EnvAdaptersDir, k.dir)
		adaptertest.Run(t, adaptertest.Suite{
			Binary:   testbed.StaticPlugin(t, "1.0.0"),
			Succeeds: string(k.shell("echo hello there").Config),
			Output:   "hello there",
			Fails:    string(k.shell("exit 255").Config),
			Blocks:   string(k.shell("sleep 999").Config),
			Invalid:  `{"target":"far","command":5}`,
		})
	})
	maps.Copy(own, map[string]func(*kit){
		"files":            (*kit).takesFiles,
		"private files":    (*kit).takesNothingPrivate,
		"a faithful copy":  (*kit).copiesFaithfully,
		"left-out files":   (*kit).bringsBackFiles,
		"no paths of ours": (*kit).hasNoLocalPaths,
		"a pipeline":       (*kit).runsPipeline,
		"secrets":          (*kit).keepsSecrets,
		"the API":          (*kit).callsAPI,
		"stopping":         (*kit).stops,
		"the policy":       (*kit).appliesPolicy,
		"the commands":     (*kit).servesCommands,
		"a killed carrier": (*kit).outlivesCarrier,
		"a killed plugin":  (*kit).endsWithPlugin,
	})
	t.Run("side by side", func(t *testing.T) {
		for name, test := range own {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(newKit(t, m, user))
			})
		}
	})
	maps.Copy(ownDisturbing,
		map[string]func(*kit){"an outage": (*kit).outlastsOutage, "too long an outage": (*kit).losesTarget})
	for name, test := range ownDisturbing {
		t.Run(name, func(t *testing.T) { test(newKit(t, m, user)) })
	}
	leavesNothing(t, m, user)
}

func (k *kit) takesFiles() {
	k.write(k.work+"/bin/job $(x).sh",
		"#!/bin/sh\nfind . -type f | sort; wc -c < data/big; echo ${MACHINE_SERVERS-none}\n")
	k.write(k.work+"/data/big", strings.Repeat("x", 20<<20))
	k.write(k.work+"/data/.env", "")
	k.write(k.work+"/data/old.csv", "")
	o := k.run(
		k.shell("", object{"command": "./bin/job $(x).sh", "args": nil, "files": []string{"bin/*.sh", "data", "!**/old.*"}}))
	k.prints(o, "./bin/job $(x).sh\n./data/big\n20971520\nnone\n")
	if !bytes.Contains(o.ResultJSON, []byte(`"target":"far"`)) {
		k.Errorf("the result does not name the target: %s", o.ResultJSON)
	}
	k.must(os.Symlink(k.dir, k.work+"/out"))
	for _, pattern := range []string{"../x", "missing", "out/targets.json"} {
		k.fails(k.run(k.shell("true", object{"files": pattern})), shared.CodeInvalidConfig, pattern)
	}
}

func (k *kit) takesNothingPrivate() {
	k.prints(k.run(k.shell("ls", object{"filesFrom": "/etc", "files": "{passwd,shadow}"})), "passwd\n")
	k.fails(k.run(k.shell("ls", object{"filesFrom": k.dir, "files": "targets.json"})), shared.CodeInvalidConfig,
		"private to this machine")
	local := k.shell(`echo "$PAPERCLIP_CONTEXT_FILE" > other-run; echo began; cat`, object{"target": "local"})
	input, feed := io.Pipe()
	local.Stdin = input
	_, err := k.Adapter("process").Execute(k.Context(), local, func(event shared.Event) {
		if len(event.Stdout) > 0 {
			defer feed.Close()
			path, _ := os.ReadFile(k.work + "/other-run")
			file := strings.TrimSpace(string(path))
			k.prints(k.run(k.shell("ls", object{"filesFrom": filepath.Dir(file), "files": "*"})), "")
			o := k.run(k.shell(`echo "${PAPERCLIP_INSTRUCTIONS_FILE-none}"`, object{"instructionsFilePath": file}))
			k.prints(o, "none\n")
		}
	})
	k.must(err)
}

func (k *kit) runsPipeline() {
	req := k.shell(
		`cat - "$PAPERCLIP_INPUTS_DIR/a.csv" "$PAPERCLIP_INPUTS_DIR"/*/b.csv; echo "$PAPERCLIP_PARAM_DAY"; echo 2 >> "$PAPERCLIP_STATE_FILE"
		echo half > "$PAPERCLIP_PROGRESS_FILE"; echo rows > out.csv`,
		object{"state": true, "inputs": "*", "attachments": "*.csv"},
	)
	req.Agent.ID, req.Params, req.State, req.Stdin = "agent", []byte(`{"variables":{"day":"it's $HOME"}}`), []byte("1\n"),
		strings.NewReader(numbers(200_000))
	req.Inputs = []shared.Input{{Name: "a.csv", Path: k.write(k.work+"/a", "A\n")}}
	req.Subtasks = []shared.SubtaskResult{
		{Title: "One", Inputs: []shared.Input{{Name: "b.csv", Path: k.write(k.work+"/b", "B\n")}}},
	}
	o := k.run(req)
	k.prints(o, numbers(200_000)+"A\nB\nit's $HOME\n")
	if fmt.Sprintf("%q %s %q", o.State, o.progress[max(len(o.progress)-1, 0):],
		o.attachments) != `"1\n2\n" [half] map["out.csv":"rows\n"]` {
		k.Errorf("the state is %q, the progress %q, and the attachments are %q", o.State, o.progress, o.attachments)
	}
}

func (k *kit) keepsSecrets() {
	secret := rand.Text()
	req := k.shell(`echo "is $DB_PASSWORD"; cat; true`, object{"env": object{"DB_PASSWORD": secret}})
	k.prints(k.execute(k.Context(), req, func() {
		seen := fmt.Sprint(testbed.Descendants(os.Getpid()))
		if k.user == "" {
			seen += k.there(
				"kubectl get jobs,pods,events,secrets,configmaps -o yaml; kubectl logs -l paperclip-adapter/run=" + req.RunID)
		}
		if strings.Contains(seen, secret) || !strings.Contains(seen, "$DB_PASSWORD") {
			k.Errorf("the secret is seen %d times, and the command %d", strings.Count(seen, secret),
				strings.Count(seen, "$DB_PASSWORD"))
		}
	}), "is ***\n")
}

func (k *kit) callsAPI() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.Path, " ", r.Header.Get("Authorization") == "Bearer the-real-token")
	}))
	defer server.Close()
	req := k.shell(
		`wget() { PATH=$PATH:/opt/servers/bin busybox wget -q -O - --header "Authorization: Bearer $PAPERCLIP_API_KEY" "$PAPERCLIP_API_URL$1"; }
		wget /api/agents/me; [ "$PAPERCLIP_API_KEY" != "the-real-"token ] && ! wget /api/instance/settings`,
	)
	req.APIURL, req.AuthToken = server.URL, "the-real-token"
	k.prints(k.run(req), "/api/agents/me true")
}

func (k *kit) stops() {
	const stubborn = `trap "" TERM; setsid sleep 9001 & echo began; sleep 9001`
	req := k.shell(stubborn)
	k.fails(k.execute(k.Context(), req, func() {
		if run, err := k.Stop(k.Context(), req.RunID, false); err != nil || run.PID != 0 {
			k.Errorf("stopping gave %+v, %v", run, err)
		}
	}), shared.CodeCancelled)
	k.fails(k.run(k.shell(stubborn, object{"timeoutSec": 2})), shared.CodeTimeout)
	if left := k.there(processes("sleep 9001")); left != "" {
		k.Errorf("processes are left: %s", left)
	}
	k.fails(k.run(k.shell("echo began; exit 255")), shared.CodeExitNonzero, "255")
	k.fails(k.run(k.shell("echo began; kill -KILL $$")), shared.CodeKilledBySignal, "SIGKILL")
}

func (k *kit) appliesPolicy() {
	k.write(k.dir+"/policy.json", `{"allowTargets": ["far"], "allowCommands": ["/bin/echo"]}`)
	k.prints(k.run(k.shell("", object{"command": "/bin/echo", "args": []string{"hi"}})), "hi\n")
	k.write(k.work+"/echo", "#!/bin/sh\n")
	k.fails(k.run(k.shell("", object{"command": "./echo", "files": "echo"})), shared.CodePolicyDenied, "allowCommands")
	k.fails(k.run(k.shell("", object{"command": "/bin/echo", "target": "local"})), shared.CodePolicyDenied, "allowTargets")
}

func (k *kit) servesCommands() {
	binaries := testbed.Binaries(k, "1.0.0")
	config := k.write(k.work+"/agent.json", `{"command": "hostname"}`)
	cmd := exec.Command("sh", "-ec", `"$@" targets; "$@" check "$0" --target far; "$@" run "$0" --target far`, config,
		binaries+"/adapter-host", "--dir", k.dir)
	output, err := cmd.CombinedOutput()
	name := map[bool]string{true: "\npaperclip-", false: "\nfar\n"}[k.user == ""]
	k.mentions(fmt.Sprint(string(output), err), " ready  Reached ", "It can enforce: limits", name, "<nil>")
}

func (k *kit) outlivesCarrier() {
	k.prints(k.execute(k.Context(), k.shell("seq 1000000; cat; seq 1000001 2000000"), k.killCarriers), numbers(2_000_000))
}

func (k *kit) endsWithPlugin() {
	req := k.shell("echo began; sleep 9002")
	k.fails(k.execute(k.Context(), req, k.killPlugin), shared.CodePluginLost)
	k.until("the command to end", processes("sleep 9002"))
}

func (k *kit) outlastsOutage() {
	k.set(object{"disconnectSec": 30})
	k.prints(k.execute(k.Context(), k.shell("echo began; cat > /dev/null; seq 2000000"), func() {
		restore := k.machine.Cut(k)
		// The input's end, and so the output, can only come over a new connection.
		carriers := slices.DeleteFunc(testbed.Descendants(os.Getpid()), func(p testbed.Process) bool {
			return !strings.Contains(p.Command, k.dir) || strings.Contains(p.Command, "guard")
		})
		testbed.Until(k, "the silent connection to be given up", func() bool { return !testbed.AnyAlive(carriers[0].PID) })
		k.awaitState("disconnected")
		restore()
	}), "began\n"+numbers(2_000_000))
}

func (k *kit) losesTarget() {
	k.set(object{"disconnectSec": 2})
	restore := func() {}
	o := k.execute(k.Context(), k.shell("echo began; sleep 9003"), func() { restore = k.machine.Cut(k) })
	left := k.there(processes("sleep 9003"))
	restore()
	if left != "" {
		k.Errorf("the result came while the command ran: %s", left)
	}
	k.fails(o, shared.CodeTargetLost, "disconnectSec")
	k.prints(k.run(k.shell("echo again")), "again\n")
}
