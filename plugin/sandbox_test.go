//go:build linux

package plugin

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestSandboxFiles(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		for _, name := range []string{"hidden/f", "hidden/doomed", "shared/f", "shared/a", "shared/b", "single"} {
			k.write("../"+name, "text")
		}
		k.must(os.Symlink("../hidden/f", k.work+"/link"))
		k.tries(object{"read": []string{"../shared", k.dir + "/single"}, "write": []string{"../out"}}, nil,
			guard{`open("own", "w").write("x")`, true}, guard{`open("/etc/passwd").read()`, true},
			guard{`open("/dev/null", "w"); open("/dev/urandom", "rb"); open("/dev/stderr", "w")`, true}, guard{
				`open(os.environ["PAPERCLIP_CONTEXT_FILE"]); open(os.environ["PAPERCLIP_RESULT_FILE"], "w").write("{}")`,
				true,
			}, guard{`import tempfile; tempfile.TemporaryFile()`, true}, guard{`open("../shared/f"); open("../single")`, true},
			guard{`open("../out/f", "w")`, true}, guard{`open("../hidden/f")`, false}, guard{`open("link")`, false},
			guard{`os.listdir("../hidden")`, false}, guard{`os.listdir("/var/log")`, false},
			guard{`os.listdir(".."); os.listdir("/tmp")`, k.kernel().Namespaces}, guard{`open("/proc/cmdline").read()`, false},
			guard{`open("/proc/cpuinfo").read(); open("/proc/sys/kernel/ostype").read()`, true},
			guard{`os.link("../hidden/f", "hard")`, false}, guard{`os.remove("../hidden/doomed")`, false},
			guard{`open("../shared/f", "a")`, false}, guard{`open("../shared/new", "w")`, false},
			guard{`os.truncate("../shared/a", 0)`, false}, guard{`os.open("../shared/b", os.O_RDONLY | os.O_TRUNC)`, false})
	})
}

func TestSandboxKeepsOtherProcessesOutOfReach(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		// In a namespace, the parent is a deaf init process, and the group is the run's own.
		parentInReach := k.kernel().Namespaces && k.kernel().ABI < 6
		outsider := exec.Command("sleep", "999")
		k.must(outsider.Start())
		k.Cleanup(func() { _, _ = outsider.Process.Kill(), outsider.Wait() })
		other := func(format string) string { return fmt.Sprintf(format, outsider.Process.Pid) }
		k.tries(true, nil, guard{`os.kill(os.getpid(), 0); os.kill(0, 0); open("/proc/self/status")`, true},
			guard{`p = subprocess.Popen(["sleep", "999"]); p.kill(); p.wait()`, true},
			guard{`p = subprocess.Popen(["sleep", "999"], start_new_session=True); os.killpg(p.pid, 9); p.wait()`, true},
			guard{`os.kill(os.getppid(), 0)`, parentInReach}, guard{`os.killpg(os.getppid(), 0)`, false},
			guard{`open(f"/proc/{os.getppid()}/mem", "rb")`, false}, guard{`os.readlink(f"/proc/{os.getppid()}/fd/0")`, false},
			guard{other(`os.kill(%d, 0)`), false}, guard{other(`signal.pidfd_send_signal(os.pidfd_open(%d), 0)`), false},
			guard{`os.nice(1); os.sched_setaffinity(0, os.sched_getaffinity(0))`, true}, guard{
				`p = subprocess.Popen(["sleep", "999"]); os.setpriority(os.PRIO_PROCESS, p.pid, 19); resource.prlimit(p.pid, resource.RLIMIT_CORE, (0, 0))`,
				true,
			}, guard{other(`resource.prlimit(%d, resource.RLIMIT_CORE, (0, 0))`), false},
			guard{other(`os.setpriority(os.PRIO_PROCESS, %d, 19)`), false},
			guard{`os.setpriority(os.PRIO_PGRP, os.getpid(), 19)`, k.kernel().Namespaces},
			guard{other(`os.sched_setaffinity(%d, os.sched_getaffinity(0))`), false},
			guard{other(`os.sched_setscheduler(%d, os.SCHED_IDLE, os.sched_param(0))`), false},
			guard{other(`open("/proc/%d/environ").read()`), false}, guard{other(`open("/proc/%d/cmdline").read()`), false},
			guard{other(`os.readlink("/proc/%d/cwd")`), false})
		k.sh("grep -q 'CapEff:.*000000000000000[02]' < /proc/$$/status", sandboxed).succeeds()
	})
}

func TestSandboxRunsOrdinaryPrograms(t *testing.T) {
	server := httptest.NewTLSServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "tls") }))
	defer server.Close()
	inBothSandboxes(t, 2, func(k *kit) {
		k.write("../home/.gitconfig", "[user]\n")
		roots := k.write("../roots.pem",
			string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
		req := k.request(shell(`set -e; mktemp > /dev/null
			git init -q .; echo x > f; git add f; git -c user.name=a -c user.email=a@example.com commit -qm git; git log --format=%s
			node -e 'require("dns").lookup("localhost", (e) => console.log(e ?? require("child_process").execSync("printf node") + ""))'
			python3 -c 'import socket, sqlite3, ssl, sys, urllib.request as r
socket.getaddrinfo("localhost", 80); ssl.create_default_context(cafile="/etc/ssl/certs/ca-certificates.crt")
print(r.build_opener(r.ProxyHandler({})).open(sys.argv[1]).read().decode())' "$1"
			timeout 0.1 sleep 999 || echo $?`, object{"sandbox.network": "all"}, object{"args": []string{server.URL}}))
		req.HostEnv = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + k.dir + "/home", "SSL_CERT_FILE=" + roots}
		equal(k.T, "stderr", k.send(req).prints("git\nnode\ntls\n124\n").err, "")
	})
}

func TestSandboxFailsClosed(t *testing.T) {
	k := newKit(t)
	k.adapter.support = fixedSupport{}
	k.refuses(shell("true", sandboxed), shared.CodeSandboxUnavailable)
}

func TestSandboxExplainsItself(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		config := shell("true",
			object{"sandbox.network": "none", "sandbox.write": "a\r\nb", "limits.memoryMB": "64", "inheritEnv": false})
		status, lines := k.check(config)
		equal(k.T, "the status", status, "pass")
		kind := map[bool]string{
			true:  "in namespaces of its own",
			false: "the basic sandbox, for want of user namespaces (the test has none)",
		}
		contains(k.T, "the test", lines, "Landlock ABI", kind[k.kernel().Namespaces], ", a, b,", "Network: none",
			"limits.memoryMB = 64")
		equal(k.T, "whether the test wrote to disk", exists(k.work+"/a"), false)
		equal(k.T, "the result's sandbox", k.run(config).detail("sandbox").Str, k.kernel().Name())
	})
}

func TestSandboxNamesWhatItRefused(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		hidden, readable := k.write("../hidden/my file", ""), k.write("../shared/f", "")
		k.write("../.aws/credentials", "")
		run := func(line string) run {
			return k.send(k.withHome(shell(line, object{"sandbox.read": "../shared"})))
		}
		for line, want := range map[string]string{
			`cat "../hidden/my file"`:              "read " + hidden + ": add it to sandbox.read",
			`python3 -c "open('` + hidden + `')"`:  "read " + hidden + ": add it to sandbox.read",
			`node -e "fs.readdirSync('/var/log')"`: "read /var/log: add it to sandbox.read",
			"cat ~/.aws/credentials":               "read " + k.dir + "/.aws/credentials: add",
			"echo x > ../shared/f":                 "write " + readable + ": add it to sandbox.write",
			"touch ../shared/new":                  "write " + k.dir + "/shared: add it to sandbox.write",
			"mkdir /var/log/job":                   "write /var/log: add it to sandbox.write",
		} {
			run(line).fails(shared.CodeExitNonzero, want)
		}
		for _, line := range []string{"exit 3", "cat absent ../shared/absent /absent", "/bin/sh -c 'absent'", `python3 -c "import json; json.load(open('absent'))"`} {
			lacks(k.T, line+": the message", run(line).fails(shared.CodeExitNonzero).ErrorMessage, "andbox does", "sandbox.")
		}
	})
}

func TestSandboxFollowsLinksToItsGrants(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		k.write("../disk/v2/f", "data\n")
		for link, target := range map[string]string{"/disk/current": "v2", "/data": k.dir + "/disk/current", "/here": "work"} {
			k.must(os.Symlink(target, k.dir+link))
		}
		k.sh(`cd "$PWD" && cat ../data/f`, object{"cwd": k.dir + "/here", "sandbox.read": k.dir + "/data"}).prints("data\n")
	})
}

func TestSandboxTakesWideGrants(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		shared, err := os.MkdirTemp("/dev/shm", "")
		k.must(err)
		defer os.RemoveAll(shared)
		k.write("../f", "")
		k.tries(object{"read": []string{"/"}, "write": []string{"/dev/shm", "/dev/ptmx", "/dev/pts"}}, nil, guard{
			`open("../f"); os.listdir("/var/log"); open("/proc/cmdline").read(); open("/proc/self/status"); os.openpty()`,
			true,
		}, guard{fmt.Sprintf(`open(%q, "w")`, shared+"/f"), true}, guard{`open("../new", "w")`, false},
			guard{`open("own", "w")`, true})
		k.tries(object{"read": []string{"/proc"}}, nil, guard{`open("/proc/cmdline").read()`, true},
			guard{`open("../f")`, false})
	})
}

func TestSandboxMovesFilesBetweenItsWritablePaths(t *testing.T) {
	inBothSandboxes(t, 2, func(k *kit) {
		k.write("../shared/f", "")
		k.write("../shared/g", "")
		k.tries(object{"read": []string{"../shared"}, "write": []string{"../out"}}, nil, guard{
			`t = os.environ.get("TMPDIR", ".") + "/t"; open(t, "w"); os.replace(t, "a"); os.rename("a", "../out/a"); os.stat("../out/a")`,
			true,
		}, guard{`os.link("../out/a", "b"); os.remove("b")`, true},
			guard{`os.mkdir("d"); os.rename("d/", "../out/d"); os.rmdir("../out/d")`, true},
			guard{`os.link("../shared/f", "c")`, false}, guard{`os.rename("../shared/g", "e")`, false},
			guard{`open("h", "w"); os.rename("h", "../shared/h")`, false})
		k.sh(`python3 -c 'import os; os.rename("absent", "../out/a")'`, object{"sandbox.write": "../out"}).
			fails(shared.CodeExitNonzero, "FileNotFoundError")
	})
}

func TestSandboxLeavesNoIPCObjects(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		key := 1<<30 + os.Getpid()
		script := func(code string) object {
			return object{"command": "python3", "args": []string{
				"-c",
				fmt.Sprintf(
					"import ctypes; c = ctypes.CDLL('librt.so.1'); key, own, other = %d, b'/own%[1]d', b'/other%[1]d'; print(*[r >= 0 for r in [%s]])",
					key,
					code,
				),
			}}
		}
		k.run(script("c.mq_open(other, 0o102, 0o600, None)")).prints("True\n")
		boxed := script(
			"c.shmget(key, 1, 0o1600), c.semget(key, 1, 0o1600), c.msgget(key, 0o1600), c.mq_open(own, 0o102, 0o600, None), c.mq_unlink(other)",
		)
		boxed["sandbox"] = true
		k.run(boxed).
			prints(strings.Repeat(map[bool]string{true: "True ", false: "False "}[k.kernel().Namespaces], 4) + "False\n")
		k.run(script("c.shmget(key, 0, 0), c.semget(key, 0, 0), c.msgget(key, 0), c.mq_unlink(own), c.mq_unlink(other)")).
			prints("False False False False True\n")
	})
}

func TestSandboxInspectsOnlyWhatItMayRead(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		var guards []guard
		for dir, allowed := range map[string]bool{".": true, "../shared": true, "../hidden": false} {
			if err := syscall.Setxattr(k.write(dir+"/f", ""), "user.note", []byte("text"), 0); err != nil {
				k.Skip("no extended attributes here: ", err)
			}
			guards = append(guards, guard{fmt.Sprintf(`assert os.getxattr("%s/f", "user.note") == b"text"`, dir), allowed},
				guard{fmt.Sprintf(`assert "user.note" in os.listxattr("%s/f", follow_symlinks=False)`, dir), allowed}, guard{
					fmt.Sprintf(`c = ctypes.CDLL(None); c.inotify_add_watch(c.inotify_init(), b"%s", 0x100) > 0 or os.close(-1)`,
						dir),
					allowed,
				})
		}
		k.tries(object{"read": []string{"../shared"}}, nil, guards...)
		k.sh(`node -e 'fs.watch(".", (_, name) => { console.log(name); process.exit() }); fs.mkdirSync("new")'`, sandboxed).
			prints("new\n")
		equal(k.T, "the stderr of ls", k.sh("ls -la . /dev/null /usr", sandboxed).succeeds().err, "")
	})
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
