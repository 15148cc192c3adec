//go:build linux

package plugin

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

var sandboxed = object{"sandbox": true}

func needsLandlock(t *testing.T) {
	t.Helper()
	if needsSubreaper(t); sandbox.KernelABI() == 0 {
		t.Skip("this kernel has no Landlock")
	}
}

// onEachKernel runs a test with every Landlock ABI at which the sandbox works differently, from oldest up to this kernel's.
func onEachKernel(t *testing.T, oldest int, test func(k *kit)) {
	t.Helper()
	needsLandlock(t)
	for _, abi := range []int{1, 2, 4, 6, 9} {
		if abi >= oldest && abi <= sandbox.KernelABI() {
			t.Run(fmt.Sprint("ABI", abi), func(t *testing.T) {
				k := newKit(t)
				k.adapter.landlockABI = abi
				test(k)
			})
		}
	}
}

// guard is a Python statement, and whether the sandbox lets it through.
type guard struct {
	statement string
	allowed   bool
}

// tries shows that the sandbox denies exactly the statements that it should, and that all work without a sandbox.
func (k *kit) tries(confinement any, adjust func(*shared.Request), guards ...guard) {
	k.Helper()
	script := "import ctypes, fcntl, os, resource, signal, socket, subprocess\n"
	var want, wantFree string
	for i, g := range guards {
		script += fmt.Sprintf("try:\n  %s\n  print(%d, %q, True)\nexcept OSError:\n  print(%[2]d, %[3]q, False)\n", g.statement, i, g.statement)
		want += fmt.Sprintln(i, g.statement, map[bool]string{true: "True", false: "False"}[g.allowed])
		wantFree += fmt.Sprintln(i, g.statement, "True")
	}
	for _, attempt := range []struct {
		sandbox any
		want    string
	}{{confinement, want}, {false, wantFree}} {
		req := k.request(object{"command": "python3", "args": "-", "stdin": script, "sandbox": attempt.sandbox})
		if adjust != nil {
			adjust(&req)
		}
		got := strings.Split(k.send(req).succeeds().out, "\n")
		for i, line := range strings.Split(attempt.want, "\n") {
			equal(k.T, fmt.Sprint("with sandbox ", attempt.sandbox, ", the outcome"), got[min(i, len(got)-1)], line)
		}
	}
}

func TestSandboxFiles(t *testing.T) {
	onEachKernel(t, 1, func(k *kit) {
		for _, name := range []string{"hidden/f", "hidden/doomed", "shared/f", "shared/a", "shared/b", "single"} {
			k.write("../"+name, "text")
		}
		k.must(os.Symlink("../hidden/f", k.work+"/link"))
		k.tries(object{"read": []string{"../shared", k.dir + "/single"}, "write": []string{"../out"}}, nil,
			guard{`open("own", "w").write("x")`, true},
			guard{`open("/etc/passwd").read()`, true},
			guard{`open("/dev/null", "w"); open("/dev/urandom", "rb"); open("/dev/stderr", "w")`, true},
			guard{`open(os.environ["PAPERCLIP_CONTEXT_FILE"]); open(os.environ["PAPERCLIP_RESULT_FILE"], "w")`, true},
			guard{`import tempfile; tempfile.TemporaryFile()`, true},
			guard{`open("../shared/f"); open("../single")`, true},
			guard{`open("../out/f", "w")`, true},
			guard{`open("../hidden/f")`, false},
			guard{`open("link")`, false},
			guard{`os.listdir("..")`, false},
			guard{`os.listdir("/tmp")`, false},
			guard{`os.link("../hidden/f", "hard")`, false},
			guard{`os.remove("../hidden/doomed")`, false},
			guard{`open("../shared/f", "a")`, false},
			guard{`open("../shared/new", "w")`, false},
			guard{`os.truncate("../shared/a", 0)`, false},
			guard{`os.open("../shared/b", os.O_RDONLY | os.O_TRUNC)`, false},
		)
	})
}

func TestSandboxKeepsOtherProcessesOutOfReach(t *testing.T) {
	onEachKernel(t, 1, func(k *kit) {
		outsider := exec.Command("sleep", "999")
		k.must(outsider.Start())
		k.Cleanup(func() { _, _ = outsider.Process.Kill(), outsider.Wait() })
		other := func(format string) string { return fmt.Sprintf(format, outsider.Process.Pid) }
		k.tries(true, nil,
			guard{`os.kill(os.getpid(), 0); os.kill(0, 0); open("/proc/self/status")`, true},
			guard{`p = subprocess.Popen(["sleep", "999"]); p.kill(); p.wait()`, true},
			guard{`p = subprocess.Popen(["sleep", "999"], start_new_session=True); os.killpg(p.pid, 9); p.wait()`, true},
			guard{`os.kill(os.getppid(), 0)`, false},
			guard{`os.killpg(os.getppid(), 0)`, false},
			guard{other(`os.kill(%d, 0)`), false},
			guard{other(`signal.pidfd_send_signal(os.pidfd_open(%d), 0)`), false},
			guard{`os.nice(1); os.sched_setaffinity(0, os.sched_getaffinity(0))`, true},
			guard{`p = subprocess.Popen(["sleep", "999"]); os.setpriority(os.PRIO_PROCESS, p.pid, 19); resource.prlimit(p.pid, resource.RLIMIT_CORE, (0, 0))`, true},
			guard{other(`resource.prlimit(%d, resource.RLIMIT_CORE, (0, 0))`), false},
			guard{other(`os.setpriority(os.PRIO_PROCESS, %d, 19)`), false},
			guard{`os.setpriority(os.PRIO_PGRP, os.getpid(), 19)`, false},
			guard{other(`os.sched_setaffinity(%d, os.sched_getaffinity(0))`), false},
			guard{other(`os.sched_setscheduler(%d, os.SCHED_IDLE, os.sched_param(0))`), false},
			guard{other(`open("/proc/%d/environ").read()`), false},
			guard{other(`open("/proc/%d/cmdline").read()`), false},
			guard{other(`os.readlink("/proc/%d/cwd")`), false},
		)
		k.sh("grep -q 'CapEff:.*000000000000000[02]' < /proc/$$/status", sandboxed).succeeds()
	})
}

// listen returns the Python spelling of a new listener's address.
func (k *kit) listen(network, address string) (python string, port int) {
	listener, err := net.Listen(network, address)
	k.must(err)
	k.Cleanup(func() { _ = listener.Close() })
	if tcp, ok := listener.Addr().(*net.TCPAddr); ok {
		return fmt.Sprintf(`("127.0.0.1", %d)`, tcp.Port), tcp.Port
	}
	return fmt.Sprintf("%q", strings.Replace(address, "@", "\x00", 1)), 0
}

func TestSandboxNetwork(t *testing.T) {
	onEachKernel(t, 1, func(k *kit) {
		listed, listedPort := k.listen("tcp", "127.0.0.1:0")
		api, apiPort := k.listen("tcp", "127.0.0.1:0")
		other, _ := k.listen("tcp", "127.0.0.1:0")
		outside, _ := k.listen("unix", k.dir+"/s")
		inside, _ := k.listen("unix", k.work+"/s")
		abstract, _ := k.listen("unix", "@"+k.dir)
		udp, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		k.must(err)
		defer udp.Close()
		withAPI := func(req *shared.Request) { req.APIURL = fmt.Sprint("http://127.0.0.1:", apiPort) }
		hasUnix := sandbox.Spec{ABI: k.adapter.landlockABI}.HasUnixSockets()
		guards := func(all, ports bool) []guard {
			return []guard{
				{"socket.create_connection(" + listed + ")", all || ports},
				{"socket.create_connection(" + api + ")", all || ports},
				{"socket.create_connection(" + other + ")", all},
				{`socket.socket().sendto(b"x", socket.MSG_FASTOPEN, ` + other + ")", all},
				{fmt.Sprintf(`socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", %d))`, udp.LocalAddr().(*net.UDPAddr).Port), all},
				{`socket.create_server(("127.0.0.1", 0))`, all},
				{"socket.socket(socket.AF_UNIX).connect(" + outside + ")", false},
				{"socket.socket(socket.AF_UNIX).connect(" + abstract + ")", false},
				{"socket.socket(socket.AF_UNIX).connect(" + inside + ")", all && hasUnix},
				{`s = socket.socket(socket.AF_UNIX); n = f"own{os.getpid()}"; s.bind(n); s.listen(); socket.socket(socket.AF_UNIX).connect(n)`, hasUnix && !ports},
				{"socket.socketpair()", true},
			}
		}
		k.tries(true, withAPI, guards(true, false)...)
		k.tries(object{"network": "none"}, withAPI, guards(false, false)...)
		if k.adapter.landlockABI >= 4 {
			k.tries(object{"network": []int{listedPort}}, withAPI, guards(false, true)...)
		} else {
			k.refuses(shell("true", object{"sandbox.network": "443, 5432"}), shared.CodeSandboxUnavailable, "ABI 4", "Linux 6.7")
		}
	})
}

func TestSandboxRunsOrdinaryPrograms(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "tls") }))
	defer server.Close()
	onEachKernel(t, 2, func(k *kit) {
		k.write("../home/.gitconfig", "[user]\n")
		roots := k.write("../roots.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
		req := k.request(shell(`set -e; mktemp > /dev/null
			git init -q .; echo x > f; git add f; git -c user.name=a -c user.email=a@example.com commit -qm git; git log --format=%s
			node -e 'require("dns").lookup("localhost", (e) => console.log(e ?? require("child_process").execSync("printf node") + ""))'
			python3 -c 'import socket, sqlite3, ssl, sys, urllib.request as r
socket.getaddrinfo("localhost", 80); ssl.create_default_context(cafile="/etc/ssl/certs/ca-certificates.crt")
print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())' "$1"
			timeout 0.1 sleep 999 || echo $?`, sandboxed, object{"args": []string{server.URL}}))
		req.HostEnv = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + k.dir + "/home", "SSL_CERT_FILE=" + roots}
		equal(k.T, "stderr", k.send(req).prints("git\nnode\ntls\n124\n").err, "")
	})
}

func TestSandboxFailsClosed(t *testing.T) {
	k := newKit(t)
	k.adapter.landlockABI = 0
	k.refuses(shell("true", sandboxed), shared.CodeSandboxUnavailable)
}

// The outer run starts this test again: under a filter that asks nobody, as containers have, and in a sandbox.
func TestSandboxUnderAnotherFilter(t *testing.T) {
	needsLandlock(t)
	k := newKit(t)
	switch os.Getenv("OUTER") {
	case "filter":
		k.sh("touch f; chmod 600 f", sandboxed).succeeds()
	case "sandbox":
		k.refuses(shell("true", sandboxed), shared.CodeSandboxUnavailable, "already intercepts")
	default:
		const allowAll = `import ctypes, os, struct, sys
libc, code = ctypes.CDLL(None), ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7fff0000))
assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.prctl(22, 2, struct.pack("HP", 1, ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])`
		again := []string{os.Args[0], "-test.run=^TestSandboxUnderAnotherFilter$"}
		k.run(object{"command": "python3", "args": append([]string{"-c", allowAll}, again...), "env": object{"OUTER": "filter"}}).prints("PASS\n")
		k.run(object{"command": again[0], "args": again[1:], "env": object{"OUTER": "sandbox"}, "sandbox": true}).prints("PASS\n")
	}
}

func TestSandboxExplainsItself(t *testing.T) {
	needsLandlock(t)
	k := newKit(t)
	k.sh("ls ..", sandboxed).fails(shared.CodeExitNonzero, "Permission denied", "sandboxed", "sandbox.read")
	status, lines := k.check(shell("true", object{"sandbox.network": "none", "sandbox.write": "a\r\nb", "limits.memoryMB": "64"}))
	equal(t, "the status", status, "pass")
	contains(t, "the test", lines, "Landlock ABI", ", a, b,", "Network: none", "limits.memoryMB = 64")
	equal(t, "whether the test wrote to disk", exists(k.work+"/a"), false)
}

func TestSandboxCannotBeWidenedByAnEarlierRun(t *testing.T) {
	needsLandlock(t)
	k := newKit(t)
	k.write("../hidden/f", "")
	config := shell("rmdir out && ln -s ../hidden out", object{"sandbox": object{"write": []string{"out"}}})
	k.run(config).succeeds()
	k.refuses(config, shared.CodeInvalidConfig, "link that the command itself can change")
}

func TestSandboxNeverCoversTheHost(t *testing.T) {
	needsLandlock(t)
	k := newKit(t)
	adapters := filepath.Dir(k.write("../real/adapters/file", ""))
	k.must(os.Mkdir(k.dir+"/home", 0o755))
	k.must(os.Symlink("../real", k.dir+"/home/link"))
	t.Setenv(shared.EnvAdaptersDir, k.dir+"/home/link/adapters")
	t.Setenv("PLUGIN_UNIX_SOCKET_DIR", filepath.Dir(k.write("../sockets/plugin", "")))
	k.sh("true", sandboxed).succeeds()
	for _, path := range []string{"/", k.dir, k.dir + "/home", adapters, adapters + "/pins", k.dir + "/sockets"} {
		k.refuses(shell("true", object{"sandbox": object{"write": []string{path}}}), shared.CodePolicyDenied, "overlaps")
		k.refuses(shell("true", sandboxed, object{"cwd": path}), shared.CodePolicyDenied, "overlaps")
	}
}
