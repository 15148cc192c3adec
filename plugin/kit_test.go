//go:build linux

package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.uber.org/goleak"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestMain(m *testing.M) {
	RunHelper()
	_ = os.Setenv(shared.EnvAdaptersDir, "/nonexistent/external-adapters")
	// A helper's report of a data race would only be logged. A helper that dies of it fails the test.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	goleak.VerifyTestMain(m)
}

// object is a JSON object.
type object = map[string]any

// kit runs requests on a real adapter, in a directory of its own.
type kit struct {
	*testing.T
	adapter *Adapter
	// dir holds work, which is the default cwd.
	dir, work string
}

func newKit(t *testing.T) *kit {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	k := &kit{T: t, adapter: New("1.2.3"), dir: dir, work: filepath.Join(dir, "work")}
	t.Cleanup(k.adapter.Close)
	k.must(os.Mkdir(k.work, 0o755))
	return k
}

func (k *kit) must(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

// write creates an executable file, relative to work.
func (k *kit) write(name, text string) string {
	k.Helper()
	path := filepath.Join(k.work, name)
	k.must(os.MkdirAll(filepath.Dir(path), 0o755))
	k.must(os.WriteFile(path, []byte(text), 0o755))
	return path
}

func (k *kit) read(path string) string {
	k.Helper()
	data, err := os.ReadFile(path)
	k.must(err)
	return string(data)
}

// request takes the config as JSON text or as an object.
func (k *kit) request(config any) shared.Request {
	text, isText := config.(string)
	if !isText {
		encoded, err := json.Marshal(config)
		k.must(err)
		text = string(encoded)
	}
	return shared.Request{
		RunID: "run-1", Agent: shared.Agent{ID: "agent-1", CompanyID: "company-1", Name: "etl"},
		Config: []byte(text), BaseDir: k.work, AuthToken: "made-up-run-token",
	}
}

func shell(line string, more ...object) object {
	config := object{"command": line, "shell": true}
	for _, keys := range more {
		maps.Copy(config, keys)
	}
	return config
}

// run is a finished run, and all that it reported.
type run struct {
	shared.Result
	t          *testing.T
	out, err   string
	warnings   string
	invocation *shared.Invocation
	pid        int
}

// execute calls onStdout, if not nil, with all the stdout so far each time it grows.
func (k *kit) execute(ctx context.Context, req shared.Request, onStdout func(out string)) run {
	k.Helper()
	r := run{t: k.T}
	var out, errOut strings.Builder
	result, err := k.adapter.Execute(ctx, req, func(event shared.Event) {
		out.Write(event.Stdout)
		errOut.Write(event.Stderr)
		r.warnings += event.Warning
		r.invocation = cmp.Or(event.Invocation, r.invocation)
		if event.Spawned != nil {
			r.pid = event.Spawned.PID
		}
		if len(event.Stdout) > 0 && onStdout != nil {
			onStdout(out.String())
		}
	})
	if err != nil || (result.ErrorCode == "") != (result.ErrorMessage == "") {
		k.Errorf("Execute returned the error %v, code %q and message %q", err, result.ErrorCode, result.ErrorMessage)
	}
	r.Result, r.out, r.err = result, out.String(), errOut.String()
	return r
}

func (k *kit) send(req shared.Request) run {
	k.Helper()
	return k.execute(k.Context(), req, nil)
}

func (k *kit) run(config any) run {
	k.Helper()
	return k.send(k.request(config))
}

func (k *kit) sh(line string, more ...object) run {
	k.Helper()
	return k.run(shell(line, more...))
}

// cancelOnOutput cancels a run as soon as it has printed a line.
func (k *kit) cancelOnOutput(config any) run {
	k.Helper()
	ctx, cancel := context.WithCancel(k.Context())
	defer cancel()
	return k.execute(ctx, k.request(config), func(string) { cancel() })
}

// check returns the environment test as lines of "level code: message hint".
func (k *kit) check(config any) (status, lines string) {
	k.Helper()
	report, err := k.adapter.TestEnvironment(k.Context(), k.request(config))
	k.must(err)
	for _, c := range report.Checks {
		lines += fmt.Sprintf("%s %s: %s %s\n", c.Level, c.Code, c.Message, c.Hint)
	}
	return report.Status(), lines
}

// refuses shows that a run and the environment test both refuse the config, for the same reason.
func (k *kit) refuses(config any, code shared.ErrorCode, mentions ...string) {
	k.Helper()
	if r := k.run(config).fails(code, mentions...); !r.NotStarted || r.pid != 0 || r.ExitCode != nil {
		k.Errorf("the command seems to have started: %+v", r.Result)
	}
	status, lines := k.check(config)
	equal(k.T, "the test's status", status, "fail")
	contains(k.T, "the test", lines, mentions...)
}

func (r run) succeeds() run {
	r.t.Helper()
	if r.ErrorCode != "" || r.ExitCode == nil || *r.ExitCode != 0 || r.Signal != "" || r.TimedOut {
		r.t.Errorf("the run failed with %s: %s\nstderr: %s", r.ErrorCode, r.ErrorMessage, r.err)
	}
	return r
}

func (r run) prints(want string) run {
	r.t.Helper()
	equal(r.t, "stdout", r.succeeds().out, want)
	return r
}

func (r run) fails(code shared.ErrorCode, mentions ...string) run {
	r.t.Helper()
	if r.ErrorCode != code {
		r.t.Errorf("the error code is %q (%s), want %q\nstderr: %s", r.ErrorCode, r.ErrorMessage, code, r.err)
	}
	contains(r.t, "the error message", r.ErrorMessage, mentions...)
	return r
}

func (r run) detail(path string) gjson.Result {
	return gjson.GetBytes(r.ResultJSON, path)
}

// leavesNone shows that the count processes whose pids the run printed are gone, and reaped.
func (r run) leavesNone(count int) {
	r.t.Helper()
	printed := pidsIn(r.out)
	equal(r.t, "pids printed", len(printed), count)
	for _, pid := range printed {
		if _, err := os.Stat(fmt.Sprint("/proc/", pid)); err == nil {
			r.t.Errorf("process %d is left", pid)
		}
	}
}

func pidsIn(text string) (pids []int) {
	for field := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %.2000s, want %.2000s", what, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s lacks %q: %.2000s", what, part, text)
		}
	}
}

func lacks(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%s has %q: %.2000s", what, part, text)
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func needsSubreaper(t *testing.T) {
	t.Helper()
	if !spec.CanConfine {
		t.Skip("the portable path has process groups only")
	}
}

// captureLog gives the kit a new adapter, and returns a function that closes it and returns its log.
func (k *kit) captureLog() func() string {
	k.adapter.Close()
	file, err := os.Create(filepath.Join(k.dir, "log"))
	k.must(err)
	stderr := process.Stderr
	process.Stderr = file
	k.adapter = New("1.2.3")
	return func() string {
		k.adapter.Close()
		process.Stderr = stderr
		k.must(file.Close())
		return k.read(file.Name())
	}
}
