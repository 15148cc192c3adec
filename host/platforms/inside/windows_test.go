//go:build platforms && windows

package inside

import (
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/windows"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func isAlive(pidText string) bool {
	pid, _ := strconv.Atoi(strings.TrimSpace(pidText))
	process, err := windows.OpenProcess(windows.SYNCHRONIZE, false, uint32(pid))
	if err != nil {
		return false
	}
	defer func() { _ = windows.CloseHandle(process) }()
	const settleMS = 5000
	event, _ := windows.WaitForSingleObject(process, settleMS)
	return event != windows.WAIT_OBJECT_0
}

func TestRunsAndStops(t *testing.T) {
	k := newKit(t)
	k.run(acting("echo", "a b", `"c"`)).gives("").prints(`a b|"c"`)
	k.run(acting("exit", "3")).gives(shared.CodeExitNonzero, "code 3")
	k.run(acting("exit", "0xC0000005")).gives(shared.CodeExitNonzero, "code 0xC0000005")
	k.run(acting("hold"), object{"timeoutSec": 0.5, "graceSec": 0.5}).gives(shared.CodeTimeout)
	r := k.execute(func(_ shared.Spawned, cancel func()) { cancel() }, acting("daemon"), object{"graceSec": 0.5}).
		gives(shared.CodeCancelled)
	if r.out == "" || isAlive(r.out) {
		t.Errorf("the grandchild %q is left", r.out)
	}
	k.run(acting("echo"), object{"sandbox": true}).gives(shared.CodeSandboxUnavailable)
}

func TestArgumentsKeepTheirBackslashes(t *testing.T) {
	newKit(t).run(object{"command": self, "args": `act echo C:\data\in.csv "\\server\my share" 'a\b' "say \"hi\""`}).
		prints(`C:\data\in.csv|\\server\my share|a\b|say "hi"`)
}

func TestBasicVariablesPass(t *testing.T) {
	t.Setenv("OTHER", "set")
	newKit(
		t).run(acting("getenv", "TEMP", "USERPROFILE", "APPDATA", "PATHEXT", "WINDIR", "OTHER"), object{"inheritEnv": false}).
		prints("true true true true true false ")
}

func TestBatchFiles(t *testing.T) {
	k := newKit(t)
	for _, name := range []string{"job.cmd", `R&D\s.bat`, `my jobs\s.bat`} {
		k.write(name, "@echo %~1-%~2\r\n")
		k.run(object{"command": "./" + filepath.ToSlash(name), "args": []string{"a b", "c"}}).gives("").prints("a b-c\n")
	}
	k.run(object{"command": "./job.cmd", "args": []string{"a&b"}}).gives(shared.CodeInvalidConfig)
	k.write(`%OS%\s.bat`, "")
	k.run(object{"command": `%OS%\s.bat`}).gives(shared.CodeInvalidConfig, "expand")
}

func TestShells(t *testing.T) {
	k := newKit(t)
	k.run(object{"command": "cmd", "args": []string{"/c", `echo "a b"`}}).prints("\"a b\"\n")
	k.run(object{"command": "cmd", "args": []string{"/c", "echo", "a b"}}).prints("\"a b\"\n")
	k.run(object{"command": `echo "a b"&& echo c`, "shell": "cmd"}).prints("\"a b\"\nc\n")
	k.run(object{"command": "echo", "shell": true}).gives(shared.CodeCommandNotFound, `Set "shell" to "cmd"`)
}

func TestInstallAndSwap(t *testing.T) {
	k := newKit(t)
	serves := func(version string) {
		for deadline := time.Now().Add(time.Minute); k.run(acting("echo")).gives("").AdapterVersion != version; {
			if time.Now().After(deadline) {
				t.Fatal("still waiting for", version)
			}
		}
	}
	for _, binary := range []string{"paperclip-adapter-process.exe", "newer.exe"} {
		if _, err := served.Install(t.Context(), filepath.Join(filepath.Dir(self), binary)); err != nil {
			t.Fatal(err)
		}
	}
	serves("1.1.0")
	if err := served.Use(t.Context(), "process", "1.0.0"); err != nil {
		t.Fatal(err)
	}
	serves("1.0.0")
	if output, err := exec.Command(filepath.Join(filepath.Dir(self), "adapter-host.exe"), "--dir", t.TempDir(), "run", "--", self, "act", "echo", "hello").
		Output(); string(
		output,
	) != "hello" {
		t.Errorf("adapter-host run gave %q, %v", output, err)
	}
}
