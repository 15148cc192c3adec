//go:build targets && linux

package remote

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestMain(m *testing.M) { os.Exit(testbed.Main(m)) }

type object = map[string]any

// kit is a host whose target far is a test machine.
type kit struct {
	testing.TB
	*host.Host
	machine *testbed.Machine
	// user is empty on a cluster.
	user, dir, work string
	entry           object
}

func newKit(t testing.TB, m *testbed.Machine, user string, more ...object) *kit {
	k := &kit{TB: t, machine: m, user: user, dir: testbed.Dir(t), work: testbed.Dir(t)}
	k.entry = m.Entry(k.dir, user)
	if user == "" { // The race detector needs a C library, which the images lack.
		k.entry["binary"] = testbed.StaticPlugin(t, "1.0.0")
	}
	k.set(more...)
	var err error
	k.Host, err = host.New(host.Options{Dir: k.dir, FallbackDir: filepath.Dir(testbed.Plugin(t, "1.0.0"))})
	k.must(err)
	t.Cleanup(k.Close)
	return k
}

// set changes the target.
func (k *kit) set(changes ...object) {
	for _, change := range changes {
		maps.Copy(k.entry, change)
	}
	kind := map[bool]string{true: "kubernetes", false: "ssh"}[k.user == ""]
	k.write(k.dir+"/targets.json", string(encoded(object{"far": object{kind: k.entry}})))
}

func encoded(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}

func (k *kit) must(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *kit) write(path, text string) string {
	k.must(os.MkdirAll(filepath.Dir(path), 0o755))
	k.must(os.WriteFile(path, []byte(text), 0o755))
	return path
}

func (k *kit) there(script string) string {
	k.Helper()
	return k.machine.Run(k, script)
}

func (k *kit) shell(line string, more ...object) shared.Request {
	config := object{"target": "far", "command": "sh", "args": []string{"-c", line}, "graceSec": 1}
	for _, keys := range more {
		maps.Copy(config, keys)
	}
	return shared.Request{RunID: strings.ToLower(rand.Text()), Config: encoded(config), BaseDir: k.work}
}

// outcome is all that a run reported.
type outcome struct {
	shared.Result
	stdout             []byte
	progress, warnings []string
	attachments        map[string]string
}

// execute calls onStart, if not nil, beside the run once that has printed something. When it returns, the run's input
// ends.
func (k *kit) execute(ctx context.Context, req shared.Request, onStart func()) outcome {
	o, began := outcome{attachments: map[string]string{}}, sync.WaitGroup{}
	defer began.Wait()
	input, feed := io.Pipe()
	defer feed.Close()
	if onStart != nil {
		req.Stdin = input
	}
	result, err := k.Adapter("process").Execute(ctx, req, func(event shared.Event) {
		if len(o.stdout) == 0 && len(event.Stdout) > 0 && onStart != nil {
			began.Go(func() {
				defer feed.Close()
				onStart()
			})
		}
		o.stdout = append(o.stdout, event.Stdout...)
		switch {
		case event.Spawned != nil && !bytes.Contains(req.Config, []byte(`"target":"local"`)):
			k.Errorf("a pid of the other machine was reported: %+v", event.Spawned)
		case event.Progress != "":
			o.progress = append(o.progress, event.Progress)
		case event.Warning != "":
			o.warnings = append(o.warnings, event.Warning)
		case event.Attachment != nil:
			o.attachments[event.Attachment.Name] += string(event.Attachment.Data)
		}
	})
	o.Result = result
	if err != nil {
		o.Result = host.ResultOf(err)
	}
	return o
}

func (k *kit) run(req shared.Request) outcome { return k.execute(k.Context(), req, nil) }

func (k *kit) prints(o outcome, want string) {
	k.Helper()
	if o.ErrorCode != "" || string(o.stdout) != want {
		k.Errorf("the run printed %d bytes, %.80q, and ended with %q; want %d, %.80q", len(o.stdout), o.stdout,
			o.ErrorMessage, len(want), want)
	}
}

func (k *kit) fails(o outcome, code shared.ErrorCode, mentions ...string) {
	k.Helper()
	k.Log(o.ErrorMessage)
	if o.ErrorCode != code || o.NotStarted != (len(o.stdout) == 0) {
		k.Errorf("the error code is %q, want %q; NotStarted is %v after %.100q", o.ErrorCode, code, o.NotStarted, o.stdout)
	}
	k.mentions(o.ErrorMessage, mentions...)
}

func (k *kit) mentions(text string, parts ...string) {
	k.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			k.Errorf("%q lacks %q", text, part)
		}
	}
}

// until waits for a script there to print nothing.
func (k *kit) until(what, script string) {
	k.Helper()
	testbed.Until(k, what, func() bool {
		time.Sleep(200 * time.Millisecond) // Each look starts several programs.
		return k.there(script) == ""
	})
}

// awaitState is for a host that has one run.
func (k *kit) awaitState(state string) {
	k.Helper()
	testbed.Until(k, "the run to be "+state, func() bool {
		runs, _ := k.Runs(k.Context(), false)
		return slices.ContainsFunc(runs, func(run host.Run) bool { return run.State == state })
	})
}

// processes is a script that lists those there whose arguments match.
func processes(pattern string) string {
	return `ps -e -o pid=,args= | grep -v -e "ps -e" -e grep | grep -E '` + pattern + `' || true`
}

// killThere takes the ids from the machine's own pid namespace.
func (k *kit) killThere(pattern string) {
	k.there(
		"for pid in $( (" + processes(pattern) + ") | awk '{ print $1 }'); do kill -KILL $pid 2> /dev/null || true; done")
}

// killCarriers ends this test's ssh and kubectl processes, and leaves the guard that would stop the daemon.
func (k *kit) killCarriers() {
	for _, p := range testbed.Descendants(os.Getpid()) {
		if strings.Contains(p.Command, k.dir) && strings.Contains(p.Command, "while read -r line") &&
			!strings.Contains(p.Command, " guard ") {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
	}
}

func (k *kit) killPlugin() {
	for _, p := range testbed.Descendants(os.Getpid()) {
		if environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.PID)); p.Parent == os.Getpid() &&
			bytes.Contains(environment, []byte("="+k.dir+"\x00")) {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
	}
}

func numbers(count int) string {
	var text []byte
	for n := range count {
		text = fmt.Appendln(text, n+1)
	}
	return string(text)
}

// leavesNothing is for a machine whose hosts have all been closed.
func leavesNothing(t testing.TB, m *testbed.Machine, user string) {
	k := &kit{TB: t, machine: m}
	k.until("the processes to end", processes("paperclip-adapter|sleep 9"))
	if user == "" {
		k.until("the Jobs to be removed", "kubectl get jobs,pods -o name")
	} else if left := k.there(`find /home /root /dev/shm /tmp /var/tmp -name '*.sock' -o -path '*/work/*' -o -path '*/tmp/*' -type f`); left != "" {
		t.Errorf("files are left: %s", left)
	}
}
