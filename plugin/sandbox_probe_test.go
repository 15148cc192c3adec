//go:build linux

package plugin

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// underFilter executes its arguments under a seccomp filter that gives one system call an action, and allows the rest.
const underFilter = `import ctypes, os, struct, sys
call, action = map(int, sys.argv[1:3])
program = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, action), (6, 0, 0, 0x7fff0000)]
libc, code = ctypes.CDLL(None), ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in program))
assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.prctl(22, 2, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[3], sys.argv[3:])`

// The outer run starts this test again on each kind of machine.
func TestSandboxOnRestrictedMachines(t *testing.T) {
	const kill, errno = unix.SECCOMP_RET_KILL_PROCESS, unix.SECCOMP_RET_ERRNO
	filter := func(call, action uint32) []string {
		return []string{"python3", "-c", underFilter, fmt.Sprint(call), fmt.Sprint(action)}
	}
	machines := map[string]struct {
		wrapper []string
		config  object
		// want is the sandbox that a run gets, or part of the message that refuses it.
		want, checkSays string
	}{
		"a filter that asks nobody": {wrapper: filter(unix.SYS_REBOOT, kill), want: "namespaces"},
		"no pidfd_getfd":            {wrapper: filter(unix.SYS_PIDFD_GETFD, kill), want: "namespaces"},
		"Landlock kills":            {wrapper: filter(unix.SYS_LANDLOCK_CREATE_RULESET, kill), want: "SystemCallFilter"},
		"no openat2":                {wrapper: filter(unix.SYS_OPENAT2, errno|uint32(unix.ENOSYS)), want: "RestrictSUIDSGID"},
		"mount kills":               {wrapper: filter(unix.SYS_MOUNT, kill), want: "basic", checkSays: "forbids mounting"},
		"pivot_root fails": {
			wrapper:   filter(unix.SYS_PIVOT_ROOT, errno|uint32(unix.EPERM)),
			want:      "basic",
			checkSays: "pivot_root",
		},
		"no user namespaces": {
			wrapper: []string{
				"unshare",
				"-Ur",
				"sh",
				"-c",
				`echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"`,
				"sh",
			},
			want:      "basic",
			checkSays: "max_user_namespaces",
		},
		"in a sandbox": {
			wrapper: []string{"env"},
			config:  object{"sandbox.read": filepath.Dir(os.Args[0])},
			want:    "already intercepts",
		},
	}
	m, isInner := machines[os.Getenv("MACHINE")]
	if !isInner {
		k := inNamespaces(t)
		for name, m := range machines {
			config := object{
				"command": m.wrapper[0],
				"args":    append(m.wrapper[1:], os.Args[0], "-test.run=^TestSandboxOnRestrictedMachines$"),
				"env":     object{"MACHINE": name},
			}
			maps.Copy(config, m.config)
			equal(t, name, k.run(config).out, "PASS\n")
		}
		return
	}
	k := newKit(t)
	k.sh("true").succeeds()
	config := shell("touch f; chmod 600 f", object{"sandbox.network": "none"})
	if m.want != "namespaces" && m.want != "basic" {
		k.refuses(config, shared.CodeSandboxUnavailable, m.want)
		return
	}
	equal(t, "the sandbox", k.run(config).succeeds().detail("sandbox").Str, m.want)
	_, lines := k.check(config)
	contains(t, "the test", lines, m.checkSays)
	if os.Getenv("MACHINE") == "no pidfd_getfd" {
		equal(t, "the sandbox with a list", k.sh("true", sandboxed).succeeds().detail("sandbox").Str, "basic")
	}
}

func TestSandboxWarnsOfAGuardThatCannotSee(t *testing.T) {
	k := newBox(t, newestABI, false)
	support := k.adapter.support.Get()
	support.CannotTrace = true
	k.adapter.support = fixedSupport(support)
	k.refuses(shell("true", sandboxed), shared.CodeSandboxUnavailable, "ptrace_scope")
	status, lines := k.check(shell("true", object{"sandbox.network": "none", "inheritEnv": false}))
	equal(t, "the status", status, "warn")
	contains(t, "the test", lines, "ptrace_scope", "chmod")
}
