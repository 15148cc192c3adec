//go:build platforms && linux

package inside

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// kind is the sandbox that this guest should give: namespaces, basic, or blind for the basic one under Yama 2.
var kind = os.Getenv("SANDBOX")

var sandboxed = object{"sandbox": true}

func shell(line string) object { return object{"command": line, "shell": true} }

func (k kit) leavesNone() {
	k.Helper()
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if cwd, _ := os.Readlink(link); cwd == k.work {
			k.Errorf("%s is left", filepath.Dir(link))
		}
	}
}

func TestStopping(t *testing.T) {
	k := newKit(t)
	const stubborn = `(setsid sh -c "trap '' TERM; sleep 999" &); trap 'echo cleaned; exit' TERM; echo up; while :; do sleep 0.05; done`
	for _, confinement := range []object{{}, maps.Clone(sandboxed)} {
		confinement["graceSec"] = 0.5
		k.run(shell("(setsid sleep 999 &); exit 3"), confinement).gives(shared.CodeExitNonzero, "code 3")
		k.run(shell("setsid sleep 999 & wait"), confinement, object{"timeoutSec": 0.2}).gives(shared.CodeTimeout)
		k.execute(func(_ shared.Spawned, cancel func()) { cancel() }, shell(stubborn), confinement).
			gives(shared.CodeCancelled).
			prints("up\ncleaned\n")
		k.execute(func(s shared.Spawned, _ func()) { _ = syscall.Kill(s.Supervisor, syscall.SIGKILL) }, shell(stubborn), confinement).
			gives(shared.CodePluginLost).
			prints("up\ncleaned\n")
		k.leavesNone()
	}
}

func TestLimits(t *testing.T) {
	k := newKit(t)
	for _, confinement := range []object{nil, sandboxed} {
		k.run(acting("hog"), confinement, object{"limits.memoryMB": 50}).gives(shared.CodeLimitExceeded, "memoryMB")
		k.run(shell("sleep 999 & sleep 999 & wait"), confinement, object{"limits.processes": 2}).
			gives(shared.CodeLimitExceeded, "processes")
		k.run(shell("ulimit -n"), confinement, object{"limits.openFiles": 20}).prints("20\n")
	}
	k.leavesNone()
}

func TestUser(t *testing.T) {
	if os.Geteuid() != 0 {
		newKit(t).run(shell("true"), object{"user": "root"}).gives(shared.CodeSandboxUnavailable)
		return
	}
	newKit(
		t,
	).run(shell("touch f; chmod 600 f; stat -c '%u %a' f"), sandboxed, object{"user": "nobody", "cwd": fmt.Sprint("/tmp/of-nobody-", os.Getpid())}).
		prints("65534 600\n")
}

func TestSandboxFiles(t *testing.T) {
	k := newKit(t)
	for _, name := range []string{"../hidden/f", "../shared/f", "../out/f", "secret"} {
		k.write(name, "text ")
	}
	grants := object{"sandbox.read": "../shared", "sandbox.write": "../out", "args": []int{os.Getpid()}}
	r := k.run(shell(
		`cat ../hidden/f ../shared/f; echo > ../shared/f || chmod 600 ../shared/f || kill -0 $1 || echo refused; touch f && chmod 600 f && echo own`,
	), sandboxed, grants)
	if got := gjson.GetBytes(r.prints("text refused\nown\n").ResultJSON, "sandbox").Str; got != kind {
		t.Errorf("the sandbox is %q, want %q", got, kind)
	}
	k.run(sandboxed, grants, acting("rename", "f", "../out/moved")).gives("")
	k.run(shell("test -t 1 && echo terminal > /dev/tty"), sandboxed, object{"tty": true}).prints("terminal\n")
	fenced := k.run(shell("cat secret || mv secret other || echo x > /tmp/own && cat /tmp/own"), sandboxed,
		object{"sandbox.deny": "secret"})
	if kind == "basic" {
		fenced.gives(shared.CodeSandboxUnavailable, "needs user namespaces")
	} else {
		fenced.prints("x\n")
	}
}

func (k kit) greet(network, address string) string {
	listener, err := net.Listen(network, address)
	if err != nil {
		k.Fatal(err)
	}
	k.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write([]byte("x"))
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestSandboxNetwork(t *testing.T) {
	k := newKit(t)
	others, abstract, tcp := k.greet("unix", k.work+"/others"), k.greet("unix", "@others"), k.greet("tcp", "127.0.0.1:0")
	none := object{"sandbox.network": "none"}
	k.run(acting("dial", "tcp", tcp), object{"sandbox.network": "all"}).gives("")
	k.run(acting("dial", "tcp", tcp), none).gives(shared.CodeExitNonzero)
	k.run(acting("dial", "unix", others), none).gives(shared.CodeExitNonzero)
	k.run(acting("dial", "unix", abstract), sandboxed).gives(shared.CodeExitNonzero)
	k.run(acting("dial", "tcp", tcp), sandboxed).gives(shared.CodeExitNonzero, "refused "+tcp)
	k.run(acting("dial", "tcp", "localhost:1"), object{"sandbox.network": "localhost:1"}).
		gives(shared.CodeExitNonzero, "connection refused")
	named := strings.Replace(tcp, "127.0.0.1", "localhost", 1)
	k.run(acting("listen", "unix", "own"), none).gives("")
	k.run(acting("listen", "tcp", "127.0.0.1:0"), none).gives("")
	k.run(acting("dial", "tcp", named), object{"sandbox.network": named}).gives("")
	k.run(acting("dial", "tcp", "unlisted.test:1"), object{"sandbox.network": named}).
		gives(shared.CodeExitNonzero, "refused unlisted.test")
}

func TestBlindGuardIsAnnounced(t *testing.T) {
	report, err := served.Adapter("process").
		TestEnvironment(t.Context(), shared.Request{Config: []byte(`{"command":"true","sandbox.network":"none"}`), BaseDir: newKit(t).work})
	if warns := strings.Contains(fmt.Sprint(report), "ptrace_scope"); err != nil || warns != (kind == "blind") {
		t.Errorf("the test gave %+v, %v", report, err)
	}
}
