//go:build linux

package plugin

import (
	"os"
	"os/exec"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// underUnshare starts the calling test again as nobody, behind a line of sh that root runs in new namespaces. It
// returns true in that second run.
func underUnshare(t *testing.T, flags, prepare string) bool {
	if os.Getenv("UNSHARED") != "" {
		return true
	}
	k := newKit(t)
	k.openToAll()
	if err := exec.Command("unshare", flags, "true").Run(); err != nil {
		t.Skip("needs namespaces:", err)
	}
	line := prepare + `; setpriv --reuid 65534 --regid 65534 --clear-groups "$0" "$1" & wait $!`
	cmd := exec.Command("unshare", flags, "sh", "-ec", line, k.write("plugin.test", k.read(os.Args[0])),
		"-test.run=^"+t.Name()+"$")
	cmd.Dir, cmd.Env = k.work, []string{"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0", "UNSHARED=1"}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

func TestProcThatHidesProcesses(t *testing.T) {
	if !underUnshare(t, "-m", "mount -t proc -o hidepid=2 proc /proc") {
		return
	}
	k := newKit(t)
	hidden := k.write("hidden.py", `import ctypes, os, signal, sys, time
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("term")))
os.write(1, b"up\n"); time.sleep(999)`)
	limited := object{"limits.memoryMB": 500}
	k.sh("python3 "+hidden+" & wait", limited).
		fails(shared.CodeLimitExceeded, "hides one of its processes", "memoryMB", "hidepid")
	k.sh("sleep 0.5", limited).succeeds()
	status, lines := k.check(shell("true", limited))
	equal(t, "the status", status, "warn")
	contains(t, "the test", lines, "hidepid")
	lacks(t, "the test", lines, "Enforced")
	equal(t, "stdout", k.cancelOnOutput(shell("python3 "+hidden+" & wait", endlessGrace)).out, "up\nterm\n")
}

func TestProcOfAnOuterPIDNamespace(t *testing.T) {
	if !underUnshare(t, "-pf", "true") {
		return
	}
	k := newKit(t)
	k.sh(`mkfifo up; setsid sh -c "trap 'echo term; exit' TERM; : > up; `+block+`" & cat up`, endlessGrace).
		prints("term\n")
	k.sh(`python3 -c "import time; b = b'x' * (90 << 20); time.sleep(999)" & wait`, object{"limits.memoryMB": 50}).
		fails(shared.CodeLimitExceeded, "memoryMB")
	k.sh("touch f; chmod 640 f; stat -c %a f; read -r line < /proc/self/status", object{"sandbox.network": "none"}).
		prints("640\n")
	k.sh("setsid sleep 999 & kill -KILL $PPID; wait", endlessGrace).fails(shared.CodePluginLost)
}
