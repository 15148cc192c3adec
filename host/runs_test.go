//go:build linux

package host_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (k *kit) runsOf(h *host.Host, all bool) []host.Run {
	k.Helper()
	runs, err := h.Runs(k.Context(), all)
	k.must(err)
	return runs
}

// inBackground returns once the run has printed.
func (k *kit) inBackground(req shared.Request) <-chan shared.Result {
	up, result := make(chan struct{}), make(chan shared.Result, 1)
	printed := sync.OnceFunc(func() { close(up) })
	go func() {
		defer printed()
		result <- k.execute(k.Context(), req, func(string) { printed() })
	}()
	<-up
	return result
}

func (k *kit) logsOf(h *host.Host, id string) (text string) {
	k.Helper()
	k.must(h.Logs(k.Context(), id, false,
		func(event shared.Event) { text += event.Warning + string(event.Stdout) + string(event.Stderr) }))
	return text
}

func TestAnotherHostSeesFollowsAndStopsARun(t *testing.T) {
	k := withPlugin(t, host.Options{})
	other := k.otherHost()
	req := k.shell(`trap 'echo cleaned; exit' TERM; echo "half $PAPERCLIP_API_KEY" > $PAPERCLIP_PROGRESS_FILE
		python3 -c 'import time; b = b"x" * (60 << 20); print("up made-up-token"); time.sleep(999)' & wait`)
	req.Config = bytes.Replace(req.Config, []byte("0.2"), []byte("9999"), 1)
	req.RunID, req.AuthToken, req.Agent = "nightly-1", "made-up-token", shared.Agent{ID: "a", Name: "ETL made-up-token"}
	req.Context = []byte(`{"taskId":"t","paperclipIssue":{"identifier":"ETL-7"}}`)
	result := k.inBackground(req)

	testbed.Until(t, "the progress", func() bool { return k.runsOf(other, false)[0].Progress != "" })
	run := k.runsOf(other, false)[0]
	if got := fmt.Sprint(run.ID, run.State, run.AgentName, run.TaskID, run.Task,
		run.Progress); got != "nightly-1runningETL ***tETL-7half ***" ||
		run.MemoryBytes < 60<<20 || run.MemoryBytes > 100<<20 || run.CPUSec == 0 || run.HostPID != os.Getpid() ||
		!strings.HasPrefix(run.Command, "/bin/sh -c trap") {
		t.Errorf("the run is %+v", run)
	}
	var followed string
	stop := sync.OnceFunc(func() {
		if stopped, err := other.Stop(t.Context(), "night", false); err != nil || stopped.ErrorCode != shared.CodeCancelled ||
			stopped.State != "ended" {
			t.Errorf("the stop gave %+v, %v", stopped, err)
		}
	})
	k.must(other.Logs(t.Context(), "nightly-1", true, func(event shared.Event) {
		followed += string(event.Stdout)
		stop()
	}))
	k.want(<-result, shared.CodeCancelled, "an operator stopped it")
	if past := k.logsOf(other, "nightly-1"); followed != "up ***\ncleaned\n" || past != followed {
		t.Errorf("the output was %q when followed, and is %q now", followed, past)
	}
	if live, all := k.runsOf(other, false), k.runsOf(other, true); len(live) != 0 || len(all) != 1 ||
		all[0].ErrorCode != shared.CodeCancelled {
		t.Errorf("the runs are %+v, and with the recent ones %+v", live, all)
	}
	if _, err := other.Stop(t.Context(), "nightly-1", false); err == nil {
		t.Error("a run that had ended was stopped")
	}
	if journal, _ := os.ReadFile(k.dir + "/runs/journal.jsonl"); len(journal) == 0 ||
		bytes.Contains(journal, []byte("made-up-token")) {
		t.Errorf("the journal is %s", journal)
	}
}

func TestStopNeedsAnUnambiguousIDAndCanKill(t *testing.T) {
	k := withPlugin(t, host.Options{})
	results := map[string]<-chan shared.Result{}
	for _, id := range []string{"run-1", "run-10"} {
		results[id] = k.inBackground(shared.Request{
			RunID:  id,
			Config: []byte(`{"command":"trap '' TERM; echo up; sleep 999","shell":true,"graceSec":9999}`),
		})
	}
	for id, mention := range map[string]string{"run": "both run-1 and run-10", "other": "no run has", "": "no run has"} {
		_, err := k.Stop(t.Context(), id, true)
		k.mentions(fmt.Sprint(err), mention)
	}
	for id, result := range results {
		_, err := k.Stop(t.Context(), id, true)
		k.must(err)
		k.want(<-result, shared.CodeCancelled)
	}
}

func TestAStuckFollowerSlowsNoRun(t *testing.T) {
	k := withPlugin(t, host.Options{})
	req := k.shell("mkfifo go; echo up; cat go; head -c 50000000 /dev/zero")
	req.RunID = "flood"
	result := k.inBackground(req)
	var warnings string
	finish := sync.OnceFunc(func() {
		k.must(os.WriteFile(k.work+"/go", nil, 0))
		k.want(<-result, "")
	})
	k.must(k.otherHost().Logs(t.Context(), "flood", true, func(event shared.Event) {
		finish()
		warnings += event.Warning
	}))
	k.mentions(warnings, "no longer kept")
}

func TestARunOfAKilledHostIsLost(t *testing.T) {
	k := withPlugin(t, host.Options{})
	cli := exec.Command(testbed.Host(t), "--dir", k.dir, "run", "--run-id", "doomed", "--", "sleep", "999")
	k.must(cli.Start())
	testbed.Until(t, "the run", func() bool { runs := k.runsOf(k.Host, false); return len(runs) == 1 && runs[0].PID != 0 })
	pid := k.runsOf(k.Host, false)[0].PID
	_, _ = cli.Process.Kill(), cli.Wait()
	if live, all := k.runsOf(k.Host, false), k.runsOf(k.Host, true); len(live) != 0 || len(all) != 1 ||
		all[0].State != "lost" {
		t.Errorf("the runs are %+v, and with the recent ones %+v", live, all)
	}
	testbed.Until(t, "the command to end", func() bool { return !testbed.AnyAlive(pid) })
}

func TestNoTroubleWithTheJournalFailsARun(t *testing.T) {
	for name, test := range map[string]struct {
		spoil  func(runs string) error
		recent int
	}{
		"a torn line": {func(runs string) error {
			return errors.Join(os.Mkdir(runs, 0o700), os.WriteFile(runs+"/journal.jsonl", []byte(`{"v":2,"id":"later"}`+"\n\x00\x00"+`{"v":1,"id":"to`), 0o600))
		}, 1},
		"a full disk": {func(runs string) error {
			return errors.Join(os.Mkdir(runs, 0o700), os.Symlink("/dev/full", runs+"/journal.jsonl"))
		}, 0},
		"no directory": {func(runs string) error { return os.WriteFile(runs, nil, 0o400) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			k := withPlugin(t, host.Options{})
			k.must(test.spoil(k.dir + "/runs"))
			k.want(k.execute(t.Context(), k.shell("echo up"), func(string) {
				if runs := k.runsOf(k.Host, false); len(runs) != 1 {
					t.Errorf("the host's own runs are %+v", runs)
				}
			}), "")
			if runs := k.runsOf(k.Host, true); len(runs) != test.recent {
				t.Errorf("the recent runs are %+v", runs)
			}
		})
	}
}

func TestRunsAreTheOwnersAlone(t *testing.T) {
	k := withPlugin(t, host.Options{})
	k.must(os.Mkdir(k.dir+"/runs", 0o755))
	cli := testbed.Host(t)
	config, _ := json.Marshal(
		map[string]any{"command": cli, "args": []string{"--dir", k.dir, "ps", "--all", "--json"}, "sandbox.read": k.dir})
	result := k.execute(t.Context(), shared.Request{RunID: "itself", Config: config, BaseDir: k.work}, nil)
	if result.NotStarted || strings.Contains(gjson.GetBytes(result.ResultJSON, "stdout").Str, "itself") {
		t.Errorf("a sandboxed ps gave %s %s", result.ErrorMessage, result.ResultJSON)
	}
	if info, _ := os.Stat(k.dir + "/runs"); info.Mode().Perm() != 0o700 {
		t.Errorf("the mode of runs/ is %v", info.Mode())
	}
}

func TestEachRunIsLoggedTwice(t *testing.T) {
	var log bytes.Buffer
	k := withPlugin(t, host.Options{Logger: hclog.New(&hclog.LoggerOptions{Output: &log, JSONFormat: true})})
	req := k.shell("exit 3")
	req.RunID = "logged"
	k.execute(t.Context(), req, nil)
	k.Close()
	if got := gjson.Get(log.String(),
		`..#(run=="logged")#.[\@message,outcome]`).Raw; got != `[["run started"],["run ended","exit_nonzero"]]` {
		t.Errorf("the lines are %s, in:\n%s", got, &log)
	}
}
