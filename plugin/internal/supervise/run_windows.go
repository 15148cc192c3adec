package supervise

import (
	"cmp"
	"context"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/windows"
)

// CanConfine is whether this build can apply a sandbox, a user and limits other than on output.
const CanConfine = false

const pollInterval = 20 * time.Millisecond

// Pool runs jobs. Windows needs no supervisors: the system kills a Job object's processes when the plugin dies.
type Pool struct{}

// NewPool returns a pool.
func NewPool() *Pool { return &Pool{} }

// Close has nothing to release.
func (*Pool) Close() {}

// RunHelper returns at once, because Windows has no helper processes.
func RunHelper() {}

// GroupOf returns 0: Windows has no process groups to signal.
func GroupOf(int) int { return 0 }

// SignalName is never needed: no signal ends a Windows process.
func SignalName(signal syscall.Signal) string { return signal.String() }

// Run does the job. It returns when no process of it is left, its directory is gone and the observer has all its output.
// Cancelling ctx stops the job; closing kill stops it without grace.
func (*Pool) Run(ctx context.Context, kill <-chan struct{}, job *Job, observer Observer) (outcome Outcome) {
	if job.Command.isConfined() {
		return Outcome{Failure: failAt(StageConfine, syscall.EWINDOWS)}
	}
	out, err := newOutput(job.Limits.OutputBytes)
	if err != nil {
		return Outcome{Failure: failAt(StageSetup, err)}
	}
	defer out.finish(&outcome)
	defer func() { outcome.Result = job.Private.finish(nil) }()
	stdin, err := job.Private.create(nil)
	if err != nil {
		return Outcome{Failure: failAt(StageSetup, err)}
	}
	defer stdin.Close()
	cmd := &exec.Cmd{
		Path: job.Command.Path, Args: job.Command.Args, Env: job.Command.Env, Dir: job.Command.Cwd,
		Stdin: stdin, Stdout: out.writeEnds[0], Stderr: out.writeEnds[1],
	}
	tree, err := startInJob(cmd)
	if err != nil {
		return Outcome{Failure: failAt(StageExec, err)}
	}
	defer tree.close()
	out.start(cmd.Process.Pid, observer)
	outcome = follow(ctx, kill, job, cmd, tree, out)
	outcome.CPU, outcome.PeakMemory = tree.usage()
	return outcome
}

func follow(ctx context.Context, kill <-chan struct{}, job *Job, cmd *exec.Cmd, tree jobObject, out *output) (outcome Outcome) {
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	cancelled, timeout, idle := ctx.Done(), after(job.Timeout), after(job.IdleTimeout)
	var poll, graceEnd, giveUp <-chan time.Time
	stop := func(reason Reason, now bool) {
		if outcome.Reason == 0 {
			graceEnd = time.After(job.Grace)
			// Ctrl-Break is the nearest thing to SIGTERM, and reaches only programs that share this console.
			now = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, uint32(cmd.Process.Pid)) != nil || now
		}
		outcome.Reason = cmp.Or(outcome.Reason, reason)
		if now && giveUp == nil {
			tree.kill()
			giveUp = time.After(killWait)
		}
	}
	for outcome.Status == nil || !tree.isEmpty() {
		if outcome.Status != nil {
			stop(Exited, false)
			poll = time.After(pollInterval)
		}
		select {
		case <-exited:
			exited, outcome.Status = nil, &Status{Code: cmd.ProcessState.ExitCode()}
		case <-poll:
		case <-timeout:
			stop(TimedOut, false)
		case <-cancelled:
			cancelled = nil
			stop(Cancelled, false)
		case <-kill:
			kill = nil
			stop(Cancelled, true)
		case <-out.overLimit:
			stop(OverOutput, true)
		case <-idle:
			if left := out.untilIdle(job.IdleTimeout); left > 0 {
				idle = time.After(left)
			} else {
				stop(Idle, false)
			}
		case <-graceEnd:
			stop(0, true)
		case <-giveUp:
			outcome.Survivors = true
			return outcome
		}
	}
	outcome.Reason = cmp.Or(outcome.Reason, Exited)
	return outcome
}
