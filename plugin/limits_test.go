//go:build linux

package plugin

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const nobody = 65534

func TestLimits(t *testing.T) {
	needsSubreaper(t)
	const hog = `python3 -c "import time; b = b'x' * (70 << 20); time.sleep(999)"`
	for _, test := range []struct {
		name          string
		limit         float64
		within, above string
	}{
		{"memoryMB", 120, `python3 -c "import os, time; b = b'x' * (70 << 20); os.fork(); os.fork(); time.sleep(0.3)"`, hog + " & (setsid " + hog + " &); wait"},
		{"processes", 5, "sleep 0.2 & sleep 0.2 & wait", "for i in 1 2 3 4 5; do (setsid sleep 999 &); done; sleep 999"},
		{"cpuSec", 0.5, "sleep 0.7", "while :; do seq 100000 > /dev/null; done"},
		{"openFiles", 32, "python3 -c 'f = [open(\"/dev/null\") for _ in range(8)]'", "python3 -c 'f = [open(\"/dev/null\") for _ in range(64)]'"},
		{"fileSizeMB", 1, "head -c 1048576 /dev/zero > f", "head -c 1048577 /dev/zero > f; exit $?"},
		{"fileSizeMB", 1, "true", "python3 -c 'open(\"f\", \"w\").write(\"x\" * 2000000)'"},
		{"outputMB", 1, "head -c 1048576 /dev/zero", "head -c 600000 /dev/zero; head -c 600000 /dev/zero >&2"},
	} {
		k := newKit(t)
		limits := object{"limits": object{test.name: test.limit}}
		k.sh(test.within, limits).succeeds()
		k.sh("trap '' TERM; "+test.above, limits, endlessGrace).
			fails(shared.CodeLimitExceeded, "limits."+test.name+" = "+fmt.Sprint(test.limit))
	}
}

func TestLimitOnOutputCutsExactly(t *testing.T) {
	r := newKit(t).sh("yes", object{"limits": object{"outputMB": 0.5}}).fails(shared.CodeLimitExceeded, "outputMB")
	equal(t, "the bytes delivered", len(r.out), 1<<19)
}

func TestPortablePathRefusesConfinement(t *testing.T) {
	if spec.CanConfine {
		t.Skip("needs the build tag portable")
	}
	for _, confinement := range []object{sandboxed, {"limits.memoryMB": 100}, {"user": "nobody"}} {
		newKit(t).refuses(shell("true", confinement), shared.CodeSandboxUnavailable, "cannot be enforced")
	}
}

// openToAll lets other users reach the test's directory.
func (k *kit) openToAll() {
	needsSubreaper(k.T)
	if os.Geteuid() != 0 {
		k.Skip("needs root")
	}
	k.must(os.Chmod(filepath.Dir(k.dir), 0o755))
	k.must(os.Chmod(k.dir, 0o755))
	k.must(os.Chown(k.work, nobody, nobody))
}

func TestUser(t *testing.T) {
	k := newKit(t)
	k.openToAll()
	private := k.write("../private/result.json", `{"summary":"root's"}`)
	k.must(os.Chmod(filepath.Dir(private), 0o700))
	for _, more := range []object{{"user": "nobody"}, {"user": nobody}, {"user": "65534:65534", "sandbox": true}} {
		r := k.sh(`id -u; id -G; stat -c '%u %a' . "$PAPERCLIP_CONTEXT_FILE" "$(dirname "$PAPERCLIP_CONTEXT_FILE")" "$TMPDIR"
			echo works > /dev/stderr; echo '{"summary":"mine"}' > "$PAPERCLIP_RESULT_FILE"`, more, object{"cwd": "created"})
		r.prints("65534\n65534\n65534 755\n65534 600\n65534 700\n65534 700\n")
		equal(t, "stderr and the summary", r.err+r.Summary, "works\nmine")
	}
	asNobody := object{"user": "nobody"}
	k.sh("cat "+private, asNobody).fails(shared.CodeExitNonzero, "Permission denied")
	k.sh("cat " + private).succeeds()
	k.refuses(shell("true", asNobody, object{"cwd": k.dir + "/new"}), shared.CodeCwdInvalid, "not writable")
	k.refuses(object{"command": private, "user": "nobody"}, shared.CodeCommandNotExecutable, "cannot be reached")
	k.refuses(shell("true", object{"user": "no-such-user"}), shared.CodeInvalidConfig, "no-such-user")

	// A directory of the user's, with one of root's inside, moved to where the plugin cleans up.
	guarded := k.write("mine/roots/file", "kept")
	k.must(os.Chown(k.work+"/mine", nobody, nobody))
	log := k.captureLog()
	r := k.sh(`d=$(dirname "$PAPERCLIP_RESULT_FILE"); mv mine "$d"; echo "$d"`, asNobody).succeeds()
	moved := strings.TrimSpace(r.out)
	defer os.RemoveAll(moved)
	contains(t, "the warnings and the log", r.warnings+log(), moved, "could not be removed")
	equal(t, "root's file", k.read(moved+strings.TrimPrefix(guarded, k.work)), "kept")
}

func TestUserNeedsRoot(t *testing.T) {
	needsSubreaper(t)
	if os.Geteuid() == 0 {
		t.Skip("TestAsNonRoot runs this")
	}
	newKit(t).refuses(shell("true", object{"user": "root"}), shared.CodeSandboxUnavailable, "runs as root")
}

// rerun runs the tests whose names start so once more, as an ordinary user, with the launcher's words before them.
func rerun(t *testing.T, names string, launcher ...string) {
	k := newKit(t)
	k.openToAll()
	if launcher != nil {
		built := filepath.Join(k.work, "habitat")
		if output, err := exec.Command("go", "build", "-o", built, "../host/internal/testbed/habitat").
			CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		launcher = append([]string{built}, launcher...)
	}
	line := slices.Concat(launcher,
		[]string{k.write("plugin.test", k.read(os.Args[0])), "-test.short", "-test.run=^Test(" + names + ")"})
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Dir, cmd.Env = k.work, []string{"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

const networkTests = "SandboxNetwork|SandboxHostList|SandboxReaches|Sandboxed|SandboxJudges|SandboxSends|ASandbox|Confined|AListed|AReset|ASocket|" +
	"AKey|AnEcho|AStandIn|ABrokered|AWebSocket|APolicyRequires"

// Root passes every permission check, so the guards are tested once more without it.
func TestAsNonRoot(t *testing.T) {
	rerun(
		t,
		"Sandbox|ASandbox|Confined|AListed|AReset|ASocket|Terminal|Limit|Policy|Stop|Supervisor|Private|ResultFile|UserNeedsRoot",
	)
}

func TestAsInDocker(t *testing.T) { rerun(t, "Sandbox|"+networkTests, "docker") }

func TestAsOnUbuntu(t *testing.T) { rerun(t, networkTests, "ubuntu") }
