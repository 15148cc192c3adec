//go:build linux

package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// A grace period that no test could sit out shows that a run returns as soon as its tree is empty.
var endlessGrace = object{"graceSec": 9999}

// block waits for ever in a way that lets sh run its traps.
const block = "while :; do sleep 0.05; done"

func TestTimeout(t *testing.T) {
	r := newKit(t).sh("echo partial; exec sleep 999", endlessGrace, object{"timeoutSec": "0.75"}).
		fails(shared.CodeTimeout, "Timed out after 0.75s")
	equal(t, "timedOut", r.TimedOut, true)
	equal(t, "the signal", r.Signal, "SIGTERM")
	equal(t, "the captured stdout", r.detail("stdout").Str, "partial\n")
}

func TestIdleTimeout(t *testing.T) {
	r := newKit(t).sh("for i in $(seq 15); do echo $i; sleep 0.1; done; exec sleep 999", object{"idleTimeoutSec": 1}).
		fails(shared.CodeIdleTimeout, "1s without output")
	equal(t, "the lines", strings.Count(r.out, "\n"), 15)
	equal(t, "timedOut", r.TimedOut, true)
}

func TestCancelKeepsCleanUpOutput(t *testing.T) {
	r := newKit(
		t).cancelOnOutput(shell(`trap 'sleep 0.2 && echo "{\"costUsd\":1}"; exit 0' TERM; echo $$; `+block, endlessGrace)).
		fails(shared.CodeCancelled)
	equal(t, "stdout", r.out, fmt.Sprintln(r.pid)+`{"costUsd":1}`+"\n")
	equal(t, "the cost", *r.CostUSD, 1)
}

func TestKillFollowsGrace(t *testing.T) {
	k := newKit(t)
	r := k.cancelOnOutput(shell("trap 'echo term' TERM; echo up; "+block, object{"graceSec": 1})).
		fails(shared.CodeCancelled)
	equal(t, "the signal and stdout", string(r.Signal)+" "+r.out, "SIGKILL up\nterm\n")
	r = k.cancelOnOutput(shell("trap 'echo term' TERM; echo up; "+block, object{"graceSec": 0})).
		fails(shared.CodeCancelled)
	equal(t, "the signal and stdout without grace", string(r.Signal)+" "+r.out, "SIGKILL up\n")
}

func TestKillSkipsGrace(t *testing.T) {
	k := newKit(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	kill := make(chan struct{})
	req := k.request(shell("trap 'echo term' TERM; echo up; "+block, endlessGrace))
	req.Kill = kill
	r := k.execute(ctx, req, func(out string) {
		cancel()
		if strings.Contains(out, "term") {
			close(kill)
		}
	})
	equal(t, "the signal", r.fails(shared.CodeCancelled).Signal, "SIGKILL")
}

func TestStopWakesAStoppedProcess(t *testing.T) {
	line := `trap 'echo cleaned; exit' TERM; (until grep -q stopped /proc/$$/status; do :; done; echo up) & kill -STOP $$`
	equal(t, "stdout", newKit(t).cancelOnOutput(shell(line, endlessGrace)).out, "up\ncleaned\n")
}

func TestStopReachesTheProcessGroup(t *testing.T) {
	k := newKit(t)
	k.sh("sleep 999 & echo $!", endlessGrace).succeeds().leavesNone(1)
	k.sh("trap '' TERM; sleep 999 & echo $!", object{"graceSec": 0.1}).succeeds().leavesNone(1)
	k.cancelOnOutput(shell("sleep 999 & echo $$ $!; wait", endlessGrace)).leavesNone(2)
}

func TestStopReachesDetachedProcesses(t *testing.T) {
	needsSubreaper(t)
	k := newKit(t)
	k.cancelOnOutput(shell("setsid sleep 999 & echo $!; wait", endlessGrace)).leavesNone(1)
	k.cancelOnOutput(shell("timeout 999 sh -c 'echo $PPID $$; exec sleep 999'; true", endlessGrace)).leavesNone(2)
	for range 20 {
		k.sh("(setsid sleep 999 >/dev/null 2>&1 & echo $!)", endlessGrace).succeeds().leavesNone(1)
	}
	// Each generation lives just long enough to start the next, in a new session.
	k.write("hop", "#!/bin/sh\ntrap '' TERM\necho $$\nsetsid ./hop &\n")
	r := k.sh("./hop", object{"graceSec": 0.2}).succeeds()
	r.leavesNone(len(pidsIn(r.out)))
}

func TestRunEndsThoughAnOutsiderHoldsItsPipe(t *testing.T) {
	k := newKit(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	k.execute(ctx, k.request(shell("echo $$; exec sleep 999")), func(out string) {
		held, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/1", pidsIn(out)[0]), os.O_WRONLY, 0)
		if err != nil {
			t.Error(err)
		}
		t.Cleanup(func() { _ = held.Close() })
		cancel()
	}).fails(shared.CodeCancelled)
}

func TestSupervisorHasAName(t *testing.T) {
	needsSubreaper(t)
	newKit(t).sh("cat /proc/$PPID/comm").prints("run-supervisor\n")
}

func TestSupervisorDeath(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		k := newKit(t)
		line := `trap '' TERM; echo "$PAPERCLIP_CONTEXT_FILE" > private; sleep 999 & echo $PPID $$ $!; wait`
		r := k.execute(t.Context(), k.request(shell(line, object{"graceSec": 0.2})),
			func(out string) { _ = syscall.Kill(pidsIn(out)[0], signal) })
		r.fails(shared.CodePluginLost, "supervisor")
		equal(t, "whether private files are left", exists(strings.TrimSpace(k.read(k.work+"/private"))), false)
		k.sh("echo again").prints("again\n")
		k.adapter.Close()
		r.leavesNone(3)
	}
}

func TestSupervisorDeathSparesOtherRunsAndChildren(t *testing.T) {
	needsSubreaper(t)
	k := newKit(t)
	bystander := exec.Command("cat")
	bystander.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, _ := bystander.StdinPipe()
	k.must(bystander.Start())
	unreaped := exec.Command("setsid", "true")
	k.must(unreaped.Start())
	k.sh("mkfifo resume").succeeds()
	k.execute(t.Context(), k.request(shell("echo up; cat resume")), func(string) {
		k.sh("env -i setsid sleep 999 & echo $!; (env -i setsid sleep 999 & echo $!); kill -KILL $PPID; wait").
			fails(shared.CodePluginLost).
			leavesNone(2)
		k.must(os.WriteFile(k.work+"/resume", nil, 0))
	}).succeeds()
	k.must(input.Close())
	k.must(bystander.Wait())
	k.must(unreaped.Wait())
}

func TestFrozenSupervisorCannotHoldARun(t *testing.T) {
	needsSubreaper(t)
	newKit(t).sh("echo $$; kill -STOP $PPID; exec sleep 999", object{"timeoutSec": 0.5, "graceSec": 0}).
		fails(shared.CodePluginLost).
		leavesNone(1)
}

func TestFrozenSupervisorCannotHoldAnIdleRun(t *testing.T) {
	needsSubreaper(t)
	r := newKit(
		t).sh("trap 'echo term; exit' TERM; sleep 0.2; kill -STOP $PPID; "+block, endlessGrace, object{"idleTimeoutSec": 0.5})
	equal(t, "stdout", r.fails(shared.CodePluginLost).out, "term\n")
}

func TestSupervisorCrashIsLogged(t *testing.T) {
	needsSubreaper(t)
	k := newKit(t)
	log := k.captureLog()
	k.sh("kill -ABRT $PPID; exec sleep 999").fails(shared.CodePluginLost)
	contains(t, "the log", log(), `"@level":"error"`, "supervisor: SIGABRT", "supervise.serve", "lost a supervisor")
}

func TestCancelNamesItsCause(t *testing.T) {
	k := newKit(t)
	ctx, cancel := context.WithCancelCause(t.Context())
	req := k.request(shell("echo up; exec sleep 999"))
	r := k.execute(ctx, req, func(string) { cancel(errors.New("the night is over")) })
	equal(t, "the message", r.ErrorMessage, "Cancelled: the night is over.")
	equal(t, "the message", k.execute(ctx, req, nil).ErrorMessage,
		"Cancelled before the command started: the night is over.")
	equal(t, "the message without a cause", k.cancelOnOutput(string(req.Config)).ErrorMessage, "Cancelled.")
}

func TestIdleSupervisorDeathCostsNoRun(t *testing.T) {
	k := newKit(t)
	for range 20 {
		supervisor := pidsIn(k.sh("echo $PPID; echo ran >> count").succeeds().out)[0]
		k.must(syscall.Kill(supervisor, syscall.SIGKILL))
	}
	equal(t, "the runs", strings.Count(k.read(k.work+"/count"), "\n"), 20)
}

func TestNothingOfOneRunReachesTheNext(t *testing.T) {
	k := newKit(t)
	const state = `echo $PPID; umask; ulimit -n; pwd; echo "$LEAK"; ls "$(dirname "$PAPERCLIP_RESULT_FILE")"`
	clean := k.sh(state).succeeds()
	k.sh(`umask 077; ulimit -n 50; cd /; echo '{"summary":"old"}' > "$PAPERCLIP_RESULT_FILE"`, object{"env": object{"LEAK": "x"}, "stdin": "x"}).
		succeeds()
	equal(t, "the summary", k.sh(state).prints(clean.out).Summary, clean.Summary)
}

// The outer run starts this test again, with signals ignored and blocked and a descriptor left open.
func TestCommandStartsClean(t *testing.T) {
	needsSubreaper(t)
	if os.Getenv("DIRTY") == "" {
		const dirty = `import os, signal, sys
for s in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTOU, 34): signal.signal(s, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1, signal.SIGALRM})
os.dup2(2, 42)
os.write(os.open("/proc/self/timerslack_ns", os.O_WRONLY), b"5000000")
os.execve(sys.argv[1], sys.argv[1:], dict(os.environ, DIRTY="1"))`
		if output, err := exec.Command("python3", "-c", dirty, os.Args[0], "-test.run=^TestCommandStartsClean$").
			CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	k := newKit(t)
	for _, limits := range []object{nil, {"openFiles": 100}} {
		k.run(object{"command": "grep", "args": "-E ^Sig(Blk|Ign) /proc/self/status", "limits": limits}).
			prints("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n")
		k.run(object{"command": "ls", "args": "/proc/self/fd", "limits": limits}).prints("0\n1\n2\n3\n")
		k.run(object{"command": "cat", "args": "/proc/self/timerslack_ns", "limits": limits}).prints("50000\n")
	}
	if machine.Get().ABI > 0 && spec.CanConfine {
		k.run(object{"command": "cat", "args": "/proc/self/timerslack_ns", "sandbox": true}).prints("50000\n")
	}
}

func TestUnusableTempDirFailsClearlyAndThenRecovers(t *testing.T) {
	k := newKit(t)
	t.Setenv("TMPDIR", k.dir+"/missing")
	equal(t, "notStarted", k.sh("true").fails(shared.CodeSpawnFailed, "private files", "TMPDIR").NotStarted, true)
	k.must(os.Mkdir(os.TempDir(), 0o700))
	k.sh("true").succeeds()
}
