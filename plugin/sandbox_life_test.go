//go:build linux

package plugin

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// processesIn lists the processes whose working directory is dir.
func processesIn(dir string) (pids []int) {
	for _, p := range process.WithDescendants(os.Getpid(), process.OwnChildren()) {
		if cwd, _ := os.Readlink(process.ProcPath(p.PID, "cwd")); cwd == dir {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func parentOf(pid int) int {
	p, _ := process.Read(pid)
	return p.Parent
}

// whenUp calls act with the command's pid, once it has printed.
func (k *kit) whenUp(config any, act func(pid int)) run {
	k.Helper()
	var once sync.Once
	return k.execute(k.Context(), k.request(config), func(string) {
		once.Do(func() {
			// Parents come first.
			act(processesIn(k.work)[0])
		})
	})
}

func TestSandboxStopsAsAnyRunDoes(t *testing.T) {
	inEachNamespace(t, func(k *kit) {
		r := k.sh("echo $$; id -u; exit 3", sandboxed).fails(shared.CodeExitNonzero)
		if pids := pidsIn(r.out); pids[0] == 1 || pids[0] == r.pid || pids[1] != os.Getuid() || *r.ExitCode != 3 {
			k.Errorf("the command printed %v, has the pid %d outside, and exited with %d", pids, r.pid, *r.ExitCode)
		}
		equal(k.T, "the signal", k.sh("kill -USR1 $$", sandboxed).fails(shared.CodeKilledBySignal).Signal, "SIGUSR1")
		k.sh("for s in TERM KILL QUIT SEGV STOP; do kill -$s 1; done 2> /dev/null; echo alive", sandboxed).prints("alive\n")
		k.run(object{"command": "grep", "args": "-E ^Sig(Blk|Ign) /proc/self/status", "sandbox": true}).
			prints("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n")
		k.run(object{"command": "ls", "args": "/proc/self/fd", "sandbox": true}).prints("0\n1\n2\n3\n")

		k.sh(`mkfifo up; (setsid sh -c "trap 'echo cleaned; exit' TERM; echo > up; `+block+`" &); read x < up`, sandboxed, endlessGrace).
			prints("cleaned\n")
		r = k.cancelOnOutput(shell("trap 'echo term' TERM; echo up; "+block, sandboxed, object{"graceSec": 0.5})).
			fails(shared.CodeCancelled)
		equal(k.T, "the signal and stdout", string(r.Signal)+" "+r.out, "SIGKILL up\nterm\n")
		k.write("hop", "#!/bin/sh\ntrap '' TERM\nsetsid ./hop &\n")
		equal(k.T, "the warnings", k.sh("./hop", sandboxed, object{"graceSec": 0.1}).succeeds().warnings, "")
		k.sh("exec sleep 999", sandboxed, object{"timeoutSec": 0.1}).fails(shared.CodeTimeout)
		equal(k.T, "the processes left", len(processesIn(k.work)), 0)
	})
}

func TestSandboxReportsTheCommandsPID(t *testing.T) {
	k := inNamespaces(t)
	var seen int
	r := k.whenUp(shell("echo up; exec sleep 999", sandboxed), func(pid int) {
		seen = pid
		_ = syscall.Kill(pid, syscall.SIGTERM)
	})
	equal(t, "the pid and the signal", fmt.Sprint(r.pid, r.Signal), fmt.Sprint(seen, shared.Signal("SIGTERM")))
}

func TestSandboxOutlivesNoHelper(t *testing.T) {
	k := inNamespaces(t)
	config := shell("trap 'echo term; exit' TERM; echo up; "+block, sandboxed, endlessGrace)
	r := k.whenUp(config, func(pid int) { _ = syscall.Kill(parentOf(parentOf(pid)), syscall.SIGKILL) }).
		fails(shared.CodePluginLost)
	equal(t, "stdout after the supervisor's death", r.out, "up\nterm\n")
	k.whenUp(config, func(pid int) { _ = syscall.Kill(parentOf(pid), syscall.SIGKILL) }).
		fails(shared.CodeKilledBySignal, "SIGKILL")
	k.whenUp(shell("echo up; exec sleep 999", sandboxed, object{"timeoutSec": 0.5, "graceSec": 0}), func(pid int) { _ = syscall.Kill(parentOf(pid), syscall.SIGSTOP) }).
		fails(shared.CodeTimeout)
	k.sh("true", sandboxed).succeeds()
	k.adapter.Close()
	equal(t, "the children left", fmt.Sprint(process.OwnChildren()), "[]")
}

func TestSandboxSparesAreNoPartOfOtherRuns(t *testing.T) {
	inEitherSandbox(t, func(k *kit) {
		for range 5 {
			k.sh("test ! -e $TMPDIR/f -a ! -e ~/f -a ! -e /dev/shm/own$0 && touch $TMPDIR/f ~/f && { touch /dev/shm/own$0 || true; }", sandboxed).
				succeeds()
			k.sh("sleep 0.11", endlessGrace, object{"limits.processes": 2}).succeeds()
			k.sh("sleep 999 & echo $!", endlessGrace).succeeds().leavesNone(1)
			k.sh("true", object{"sandbox.network": "none"}).succeeds()
			for _, supervisor := range process.OwnChildren() {
				for _, spare := range process.Children(supervisor) {
					_ = syscall.Kill(spare, syscall.SIGSTOP)
					_ = syscall.Kill(spare, syscall.SIGKILL)
					for p, exists := process.Read(spare); exists && !p.Zombie; p, exists = process.Read(spare) {
						runtime.Gosched()
					}
				}
			}
		}
	})
}

func TestSandboxCannotReachTheNextRunsHelper(t *testing.T) {
	k := newBox(t, 2, false)
	for range 3 {
		k.sh("true", sandboxed).succeeds()
	}
	k.sh(`for pid in $(cat /proc/$PPID/task/*/children); do [ $pid = $$ ] || { echo found; kill -0 $pid || prlimit -p $pid --core=0 && echo reached; }; done 2> /dev/null | sort -u`,
		object{"sandbox.read": "/proc"}).
		prints("found\n")
}

// The outer run starts this test again, in a mount namespace of its own.
func TestSandboxSeesANewMount(t *testing.T) {
	k := inNamespaces(t)
	if os.Getenv("OUTER") == "" {
		k.run(object{"command": "unshare", "args": []string{"-Urm", os.Args[0], "-test.run=^TestSandboxSeesANewMount$"}, "env": object{"OUTER": "1"}}).
			prints("PASS\n")
		return
	}
	k.sh("mkdir disk", sandboxed).succeeds()
	k.sh("true").succeeds() // The spare has been started by now.
	k.must(syscall.Mount("tmpfs", k.work+"/disk", "tmpfs", 0, ""))
	defer func() { k.must(syscall.Unmount(k.work+"/disk", syscall.MNT_DETACH)) }()
	k.write("disk/f", "mounted")
	k.sh("cat disk/f", sandboxed).prints("mounted")
}

func TestSandboxKeepsLimits(t *testing.T) {
	k := inNamespaces(t)
	with := func(limits object) object { return object{"sandbox": true, "limits": limits} }
	k.sh("ulimit -n; ulimit -Hn; ulimit -f", with(object{"openFiles": 12, "fileSizeMB": 1})).prints("12\n12\n2048\n")
	k.sh("exec sleep 0.2", with(object{"processes": 1})).succeeds()
	k.sh("(setsid sleep 999 &); sleep 999", with(object{"processes": 2})).fails(shared.CodeLimitExceeded, "processes")
	k.sh("while :; do (seq 100000 > /dev/null &); sleep 0.01; done", with(object{"cpuSec": 0.3})).
		fails(shared.CodeLimitExceeded, "cpuSec")
	r := k.sh(`python3 -c "import time; b = b'x' * (90 << 20); time.sleep(999)"`, with(object{"memoryMB": 60})).
		fails(shared.CodeLimitExceeded, "memoryMB")
	if r.PeakMemoryBytes < 60<<20 || r.CPU == 0 {
		t.Errorf("the run took %d bytes and %v", r.PeakMemoryBytes, r.CPU)
	}
	k.sh("head -c 30M /dev/zero > /dev/shm/f", with(object{"memoryMB": 20})).fails(shared.CodeExitNonzero, "No space")
}

func TestSandboxHasItsOwnTmp(t *testing.T) {
	k := inNamespaces(t)
	name := fmt.Sprint("/tmp/report", os.Getpid(), ".csv")
	var attached []string
	req := k.request(
		shell("echo own > "+name+"; echo work > w.csv", sandboxed, object{"attachments": []string{"/tmp/*.csv", "w.csv"}}))
	result, err := k.adapter.Execute(t.Context(), req, func(event shared.Event) {
		if event.Attachment != nil {
			attached = append(attached, string(event.Attachment.Data))
		}
	})
	k.must(err)
	equal(t, "the error, the attachments and whether the machine has the file",
		fmt.Sprint(result.ErrorMessage, attached, exists(name)), "[own\n work\n] false")
	k.sh("test ! -e "+name, sandboxed).succeeds()
}

func TestIdleSupervisorGivesUpWhatASandboxNeeded(t *testing.T) {
	k := inNamespaces(t)
	address := fmt.Sprint("127.0.0.1:", k.greet("127.0.0.1:0"))
	// Each supervisor has the same few pipes of its own.
	mostHeld := func() (most int) {
		for _, supervisor := range process.OwnChildren() {
			listing, _ := exec.Command("ls", "-l", process.ProcPath(supervisor, "fd")).Output()
			most = max(most, strings.Count(string(listing), "pipe:")+strings.Count(string(listing), "mountinfo"))
		}
		return most
	}
	k.sh("true").succeeds()
	before := mostHeld()
	k.sh("curl -s --noproxy '*' http://"+address, object{"sandbox.network": address}).prints("hello\n")
	for deadline, poll := time.Now().Add(time.Minute), time.Tick(200*time.Millisecond); mostHeld() > before; <-poll {
		if time.Now().After(deadline) {
			t.Fatalf("a supervisor holds %d pipes and mount tables, and had %d", mostHeld(), before)
		}
	}
}
