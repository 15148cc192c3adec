//go:build platforms && linux

package inside

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// These tests run as root in a guest with systemd.

func sh(t *testing.T, line string) string {
	t.Helper()
	if os.Getenv("HAS_SYSTEMD") == "" {
		t.Skip("needs the guest with systemd")
	}
	output, err := exec.Command("sh", "-ec", line).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, output)
	}
	return strings.TrimSpace(string(output))
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("still waiting for", what)
		}
	}
}

// service is a unit whose main process stands for Paperclip.
type service struct {
	*testing.T
	name, dir, systemctl string
	conn                 net.Conn
	frames               *bufio.Reader
}

const asAgent = "setpriv --reuid agent --regid agent --init-groups env XDG_RUNTIME_DIR=/run/user/1000 "

// startService makes a unit of the user agent's own manager, or with a "User" among the settings a system unit.
func startService(t *testing.T, settings ...string) *service {
	s := &service{T: t, name: strings.ToLower(rand.Text()[:8]), systemctl: asAgent + "systemctl --user"}
	s.dir = "/srv/" + s.name
	owner, run := "agent", asAgent+"systemd-run --user"
	if user, isSystemUnit := strings.CutPrefix(settings[0], "User="); isSystemUnit {
		owner, run, s.systemctl = user, "systemd-run", "systemctl"
	}
	sh(t,
		fmt.Sprintf("install -d -o %s %s; %s --unit %s -p '%s' %s act relay %[2]s/socket %[2]s/adapters", owner, s.dir, run,
			s.name, strings.Join(settings, "' -p '"), self))
	until(t, "the service", func() bool {
		s.conn, _ = net.Dial("unix", s.dir+"/socket")
		return s.conn != nil
	})
	s.frames = bufio.NewReader(s.conn)
	t.Cleanup(func() { sh(t, s.systemctl+" stop "+s.name+" || true") })
	return s
}

// call returns the payloads up to the first frame of the kind.
func (s *service) call(call, lastKind string, configs ...object) (payloads string) {
	config := object{"cwd": s.dir + "/work"}
	for _, keys := range configs {
		maps.Copy(config, keys)
	}
	line, _ := json.Marshal(object{"runId": rand.Text(), "config": config, "env": object{"PATH": "/usr/bin:/bin"}})
	fmt.Fprintf(s.conn, "%s 1 %d\n%s\n{}", call, len(line)+3, line)
	for kind := ""; kind != lastKind; {
		var id, size int
		if _, err := fmt.Fscanln(s.frames, &kind, &id, &size); err != nil || kind == "error" {
			s.Fatalf("%v after %s", err, payloads)
		}
		payload := make([]byte, size)
		_, _ = io.ReadFull(s.frames, payload)
		if payloads += string(payload); kind == "result" {
			break
		}
	}
	return payloads
}

func (s *service) has(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is not in %s", part, text)
		}
	}
}

var survivor = object{
	"surviveRestart": true,
	"timeoutSec":     300,
	"shell":          true,
	"command":        `echo up; until [ -e go ]; do sleep 0.2; done; echo '{"errorMessage":"It was read."}' > "$PAPERCLIP_RESULT_FILE"`,
}

func TestSystemdRestartLeavesASurvivor(t *testing.T) {
	for _, settings := range [][]string{{"MemoryMax=300M"}, {"User=agent", "PrivateTmp=yes"}, {"User=nobody", "KillMode=process", "PrivateTmp=yes"}} {
		s := startService(t, settings...)
		s.has(s.call("test", "result", survivor), "surviveRestart outlives a restart")
		s.call("execute", "stdout", survivor)
		sh(t, "rm "+s.dir+"/socket; "+s.systemctl+" restart "+s.name+"; touch "+s.dir+"/work/go")
		var run gjson.Result
		until(t, "the job's end", func() bool {
			run = gjson.Get(sh(t, "./adapter-host ps --all --json --dir "+s.dir+"/adapters"), "0")
			return run.Get("state").Str == "ended" || run.Get("state").Str == "lost"
		})
		s.has(run.Raw, "It was read.")
	}
}

func TestSystemdWithoutAScopeWarnsBeforehand(t *testing.T) {
	for cause, settings := range map[string][]string{
		"has no systemd manager": {"User=nobody"}, "lose its IPAddressDeny": {"User=agent", "IPAddressDeny=any"},
	} {
		s := startService(t, settings...)
		s.has(s.call("execute", "stdout", survivor), "would not outlive a restart", cause, "systemctl edit "+s.name,
			"KillMode=process")
		sh(t, "touch "+s.dir+"/work/go")
	}
	s := startService(t, "User=nobody")
	s.has(s.call("test", "result", shell("true"), object{"limits.memoryMB": 50}), "are sampled")
}

func TestSystemdJobOutOfMemoryLeavesTheService(t *testing.T) {
	s := startService(t, "MemoryMax=200M", "TasksMax=4000")
	s.has(s.call("execute", "result", object{"command": "python3", "args": []string{"-c", "b'x' * (400 << 20)"}}),
		"killed_by_signal")
	s.has(s.call("test", "result", shell("true"), object{"limits.memoryMB": 50}), "A cgroup bounds")
	for _, confinement := range []object{nil, sandboxed} {
		const fillsAFile = "import os\nfile = os.memfd_create('f')\nfor _ in range(120): os.write(file, bytes(1 << 20))"
		s.has(s.call("execute", "result", confinement,
			object{"command": "python3", "args": []string{"-c", fillsAFile}, "limits.memoryMB": 50}), "limit_exceeded",
			"memoryMB")
		s.has(s.call("execute", "result", confinement, shell("f() { f | f & }; f; sleep 60"), object{"limits.processes": 3}),
			"limit_exceeded", "processes")
		s.has(
			s.call("execute", "result", confinement, shell("echo fits"), object{"limits.memoryMB": 50, "limits.processes": 1}),
			`"exitCode":0`)
	}
	s.has(sh(t, s.systemctl+" is-active "+s.name), "active")
	until(t, "the runs' cgroups to go",
		func() bool { return sh(t, "find /sys/fs/cgroup -path '*paperclip-adapter-*/run-*' -type d") == "" })
}

func TestSystemdFilters(t *testing.T) {
	const recipe = "SystemCallFilter=@system-service landlock_create_ruleset landlock_add_rule landlock_restrict_self seccomp pidfd_getfd @mount"
	for setting, want := range map[string]string{
		recipe: "Sandboxed in namespaces", "SystemCallFilter=@system-service": "landlock_create_ruleset",
		"RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6": "add AF_NETLINK", "RestrictNamespaces=yes": "turn off RestrictNamespaces",
	} {
		s := startService(t, "User=nobody", setting)
		s.has(s.call("test", "result", shell("true"), sandboxed), want)
		if !strings.HasSuffix(setting, "@system-service") {
			s.has(s.call("execute", "result", shell("touch f; chmod 600 f"), sandboxed), `"exitCode":0`)
		}
	}
}

// The container has runc's default masks and capabilities, and the part of Docker's filter that package habitat
// imitates.
func TestSystemdGuestsRunc(t *testing.T) {
	bundle := t.TempDir()
	var config object
	if err := json.Unmarshal(
		[]byte(sh(t, "cd "+bundle+"; mkdir rootfs; mount --bind / rootfs; runc spec; cat config.json")),
		&config); err != nil {
		t.Fatal(err)
	}
	defer sh(t, "umount "+bundle+"/rootfs")
	maps.Copy(config["process"].(object), object{
		"terminal": false, "user": object{"uid": 1000, "gid": 1000}, "capabilities": object{}, "noNewPrivileges": false,
		"args": []string{self, "-test.run=^Test(Sandbox|Stopping)"}, "env": []string{"PATH=/usr/bin:/bin", "SANDBOX=basic"},
	})
	config["mounts"] = append(config["mounts"].([]any), object{"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"})
	const newUserNamespace = 0x10000000
	config["linux"].(object)["seccomp"] = object{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": []object{
		{
			"action": "SCMP_ACT_ERRNO",
			"names":  []string{"unshare", "setns", "mount", "pivot_root", "pidfd_getfd", "kcmp", "keyctl"},
		},
		{"action": "SCMP_ACT_ERRNO", "names": []string{"clone3"}, "errnoRet": syscall.ENOSYS},
		{"action": "SCMP_ACT_ERRNO", "names": []string{"clone"}, "args": []object{
			{"index": 0, "op": "SCMP_CMP_MASKED_EQ", "value": newUserNamespace, "valueTwo": newUserNamespace},
		}},
	}}
	text, _ := json.Marshal(config)
	if err := os.WriteFile(bundle+"/config.json", text, 0o600); err != nil {
		t.Fatal(err)
	}
	if output := sh(t, "runc run --bundle "+bundle+" test"); !strings.HasSuffix(output, "PASS") {
		t.Error(output)
	}
}
