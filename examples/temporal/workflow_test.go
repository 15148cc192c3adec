package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const secret = "made-up-secret-of-the-workers"

// cluster is a real Temporal server and two worker processes with one slot each.
type cluster struct {
	*testing.T
	temporal client.Client
	dir      string
	workers  map[string]*exec.Cmd
}

func startCluster(t *testing.T) cluster {
	cli, err := exec.LookPath("temporal")
	if err != nil {
		t.Fatal("this test needs the temporal CLI; make temporal installs it")
	}
	t.Setenv("TEMPORAL_VERSION_CHECK_DISABLED", "1")
	c := cluster{T: t, dir: t.TempDir(), workers: map[string]*exec.Cmd{}}
	server, err := testsuite.StartDevServer(t.Context(), testsuite.DevServerOptions{ExistingPath: cli, LogLevel: "never"})
	c.must(err)
	t.Cleanup(func() { _ = server.Stop() })
	c.temporal = server.Client()

	const plugin = "github.com/paperclipprocessadapter/paperclip-process-adapter/cmd/paperclip-adapter-process"
	for dir, pkg := range map[string]string{".": ".", "../..": plugin} {
		if output, err := exec.Command("go", "build", "-C", dir, "-race", "-o", c.dir, pkg).CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
	}
	c.must(os.WriteFile(c.path("api-token"), []byte(secret+"\n"), 0o600))
	for _, name := range []string{"first", "second"} {
		c.must(syscall.Mkfifo(c.path(name), 0o600))
		worker := exec.Command(c.path("temporal"), "-address", server.FrontendHostPort(), "-dir", c.path("none"),
			"-secrets-dir", c.dir, "-slots", "1")
		worker.Dir, worker.Env = c.dir, append(os.Environ(), "WORKER="+name)
		c.must(worker.Start())
		t.Cleanup(func() { _, _ = worker.Process.Signal(syscall.SIGTERM), worker.Wait() })
		c.workers[name] = worker
	}
	return c
}

func (c cluster) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c cluster) path(name string) string { return filepath.Join(c.dir, name) }

// read waits, when the file is a FIFO, until a job has written to it and closed it.
func (c cluster) read(name string) string {
	data, err := os.ReadFile(c.path(name))
	c.must(err)
	return strings.TrimSpace(string(data))
}

func (c cluster) start(line string) client.WorkflowRun {
	config, _ := json.Marshal(map[string]any{
		"command": line, "shell": true,
		"env": map[string]any{"VALUE": map[string]string{"type": "secret_ref", "secretId": "api-token"}},
	})
	run, err := c.temporal.ExecuteWorkflow(c.Context(), client.StartWorkflowOptions{TaskQueue: taskQueue}, RunAgent,
		json.RawMessage(config))
	c.must(err)
	return run
}

// history returns the events of a finished run as text.
func (c cluster) history(run client.WorkflowRun) (text string) {
	for events := c.temporal.GetWorkflowHistory(c.Context(), run.GetID(), run.GetRunID(), false, enums.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		c.must(err)
		text += event.String()
	}
	return text
}

func TestWorkers(t *testing.T) {
	c := startCluster(t)

	t.Log("Two jobs that can only finish together run on both workers, and no secret enters the history.")
	workers := map[string]bool{}
	for _, run := range []client.WorkflowRun{c.start(`cat first; echo $WORKER $VALUE ${#VALUE}`), c.start(`: > first; echo $WORKER $VALUE ${#VALUE}`)} {
		var result shared.Result
		c.must(run.Get(t.Context(), &result))
		worker, rest, _ := strings.Cut(result.Summary, " ")
		workers[worker] = true
		if history := c.history(run); rest != fmt.Sprint("*** ", len(secret)) || strings.Contains(history, secret) ||
			!strings.Contains(history, "api-token") {
			t.Errorf("the summary is %q, and the history: %s", result.Summary, history)
		}
	}
	if len(workers) != 2 {
		t.Errorf("the jobs ran on %v", workers)
	}

	t.Log("A failure is not tried again.")
	failure, failed := errors.AsType[*temporal.ApplicationError](
		c.start("echo ran >> failed; exit 3").Get(t.Context(), nil))
	if !failed || failure.Type() != "exit_nonzero" || c.read("failed") != "ran" {
		t.Errorf("the failure is %v, after %q", failure, c.read("failed"))
	}

	t.Log("Cancelling the workflow lets the command clean up.")
	run := c.start("trap 'echo cleaned > cleaned; exit' TERM; : > first; sleep 999 & wait")
	c.read("first")
	c.must(c.temporal.CancelWorkflow(t.Context(), run.GetID(), ""))
	if err := run.Get(t.Context(), nil); !temporal.IsCanceledError(err) || c.read("cleaned") != "cleaned" {
		t.Errorf("the cancelled run gave %v", err)
	}

	t.Log("A killed worker takes its command along, and the other worker does not repeat it.")
	run = c.start("echo ran >> lost; echo $WORKER > first; exec sleep 999 > second")
	victim := c.workers[c.read("first")]
	held, err := os.Open(c.path("second"))
	c.must(err)
	defer held.Close()
	c.must(victim.Process.Kill())
	_, _ = held.Read(make([]byte, 1)) // It returns when the command has ended.
	if err := run.Get(t.Context(), nil); !temporal.IsTimeoutError(err) || c.read("lost") != "ran" {
		t.Errorf("the lost run gave %v, after %q", err, c.read("lost"))
	}
	c.must(c.start("true").Get(t.Context(), nil))
}
