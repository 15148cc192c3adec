//go:build linux

package plugin

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// metadataChanges are Python statements that change the file f, each through another system call or kind of name.
func metadataChanges() []string {
	changes := []string{
		`os.chmod(f, 0o640)`,
		`os.chmod(os.path.abspath(f), 0o640)`,
		`os.chmod(os.open(f, os.O_RDONLY), 0o640)`,
		`os.chmod(os.path.basename(f), 0o640, dir_fd=os.open(os.path.dirname(f), os.O_PATH))`,
		`os.chmod(f"/proc/self/fd/{os.open(f, os.O_PATH)}", 0o640)`,
		`os.chmod(f"/dev/fd/{os.open(os.path.dirname(f), os.O_PATH)}/{os.path.basename(f)}", 0o640)`,
		`os.chmod(os.path.basename(f) + ".link", 0o640)`,
		`os.chmod(os.path.dirname(f), 0o750)`,
		`os.chown(f, -1, os.getgid())`,
		`os.lchown(f, os.getuid(), -1)`,
		`os.chown(os.open(f, os.O_RDONLY), -1, os.getgid())`,
		`os.chown(f, -1, os.getgid(), dir_fd=os.open(".", os.O_PATH))`,
		`os.utime(f)`,
		`os.utime(f, (1, 2))`,
		`os.utime(os.open(f, os.O_RDONLY), (1, 2))`,
	}
	if runtime.GOARCH == "amd64" {
		for _, call := range []string{"132, f.encode(), None", "235, f.encode(), None", "261, -100, f.encode(), None"} {
			changes = append(changes, "ctypes.CDLL(None).syscall("+call+") == 0 or os.close(-1)")
		}
	}
	return changes
}

func TestSandboxChangesMetadataOnlyWhereItMayWrite(t *testing.T) {
	inBothSandboxes(t, 1, func(k *kit) {
		var guards []guard
		for file, allowed := range map[string]bool{"./own": true, "../out/granted": true, "../shared/readable": false, "../hidden/secret": false} {
			k.write(file, "text")
			k.must(os.Symlink(file, k.work+file[strings.LastIndex(file, "/"):]+".link"))
			for _, change := range metadataChanges() {
				guards = append(guards, guard{fmt.Sprintf("f = %q; %s", file, change), allowed})
			}
		}
		k.tries(object{"read": []string{"../shared"}, "write": []string{"../out"}}, nil, append(guards,
			guard{`os.utime("secret.link", (1, 2), follow_symlinks=False); os.lchown("secret.link", -1, os.getgid())`, true},
			guard{`import tempfile; t = tempfile.TemporaryFile(); os.chmod(t.fileno(), 0o400)`, true},
			guard{`os.utime("/dev/null")`, true},
			guard{`os.chmod(os.memfd_create("m"), 0o400); os.chmod(os.pipe()[0], 0o400)`, true}, guard{
				`os.setxattr("../shared/readable", "system.posix_acl_access", bytes.fromhex("02000000 01000700ffffffff 04000700ffffffff 20000700ffffffff"))`,
				false,
			})...)
	})
}

func TestSandboxCannotDisableThePolicy(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		policy := k.setPolicy(object{"sandbox": object{"read": []string{k.dir}, "network": "none"}})
		for _, target := range []string{policy, k.dir + "/adapters", k.dir} {
			k.sh("chmod 777 "+target).fails(shared.CodeExitNonzero, "does not let it write "+target)
		}
		// Each sets the mode that the file has.
		for _, line := range []string{"chmod 666 /dev/null", "chmod 666 /dev/stdin", "chmod 444 /proc/cpuinfo"} {
			k.sh(line).fails(shared.CodeExitNonzero)
		}
		k.sh("true").succeeds()
	})
}

func TestSandboxSetsMetadataAsTheKernelWould(t *testing.T) {
	const script = `import ctypes, errno, os, platform
def show(change):
  try: change()
  except OSError as e: print(errno.errorcode[e.errno])
  for s in os.stat("f"), os.lstat("link"): print(oct(s.st_mode), s.st_uid, s.st_gid, s.st_mtime_ns)
def call(*args): return lambda: print(ctypes.CDLL(None).syscall(*args))
def longs(*n): return (ctypes.c_long * len(n))(*n)
open("f", "w"); os.symlink("f", "link"); os.utime("f", (1, 2))
show(lambda: os.utime("link", ns=(3, 4), follow_symlinks=False))
show(lambda: os.utime("link", ns=(5, 6_000_000_007)))
show(lambda: os.chmod("link", 0o1751))
for name in "", "missing", "f/", "x" * 5000: show(lambda: os.chmod(name, 0))
show(lambda: os.chmod(99, 0))
show(lambda: os.chmod("f", 0, dir_fd=99))
show(lambda: os.chmod(os.path.abspath("f"), 0o600, dir_fd=99))
show(lambda: print(ctypes.CDLL(None).chmod(None, 0)))
if platform.machine() == "x86_64":
  show(call(132, b"f", longs(8, 9)))
  show(call(235, b"f", longs(10, 11, 12, 13)))
  show(call(261, os.open("f", os.O_RDONLY), None, longs(14, 15, 16, 17)))
`
	inBothSandboxes(t, 1, func(k *kit) {
		config := object{"command": "python3", "args": "-", "stdin": script, "cwd": "free"}
		want := k.run(config).succeeds().out
		contains(k.T, "the output without a sandbox", want, "0o101751", "6000000007", "ENOTDIR", "EBADF")
		config["sandbox"], config["cwd"] = true, "confined"
		k.run(config).prints(want)
	})
}

func TestSandboxLetsToolsKeepMetadata(t *testing.T) {
	inBothSandboxes(t, 2, func(k *kit) {
		r := k.sh(`set -e; mkdir a b; echo x > a/f; ln -s f a/link; chmod 751 a/f; touch -d @1000 a/f
			tar -cf - -C a . | tar -xpf - -C b; cp -a a c; install -m 751 -p a/f d; sed -i s/x/y/ a/f
			python3 -c 'import shutil; shutil.copytree("b", "e", symlinks=True)'
			stat -c '%a %Y' b/f c/f d e/f; stat -c %a a/f`, sandboxed)
		equal(k.T, "stderr", r.prints(strings.Repeat("751 1000\n", 4)+"751\n").err, "")
	})
}

func TestSandboxLendsNoneOfThePluginsPrivileges(t *testing.T) {
	inEitherSandbox(t, lendsNoPrivileges)
}

func lendsNoPrivileges(k *kit) {
	k.openToAll()
	roots := k.write("roots", "")
	asNobody := object{"user": "nobody", "sandbox": true}
	k.sh("touch mine; chmod 600 mine; stat -c %a mine", asNobody).prints("600\n")
	for _, line := range []string{"chmod 777 roots", "touch -c roots", "chown 0 mine", "chgrp 0 mine"} {
		k.sh(line, asNobody).fails(shared.CodeExitNonzero)
	}
	k.sh("chown 1 roots", sandboxed).fails(shared.CodeExitNonzero, "not permitted")
	// The supervisor itself has lost none.
	k.sh("chown 1 roots").succeeds()
	info, err := os.Stat(roots)
	k.must(err)
	equal(k.T, "the file's mode and owner", fmt.Sprint(info.Mode(), info.Sys().(*syscall.Stat_t).Uid), "-rwxr-xr-x 1")
}
