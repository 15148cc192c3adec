package supervisor

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/tree"
)

// Main returns at once, because Windows has no supervisor processes.
func Main() {}

// Run does one job in this process, up to the end of its last process. input may be nil. The caller removes the
// directory.
func Run(j *job.Job, input, stdout, stderr *os.File, link Link) job.Outcome {
	if j.Command.IsConfined() {
		return job.Outcome{Failure: job.FailedAt(job.StageConfine, errors.ErrUnsupported)}
	}
	stdin, err := j.Dir.Create(func() error { return nil })
	if err != nil {
		return job.Outcome{Failure: job.FailedAt(job.StageSetup, err)}
	}
	defer stdin.Close()
	cmd := &exec.Cmd{Path: j.Command.Path, Args: j.Command.Args, Env: j.Command.Env, Dir: j.Command.Cwd, Stdin: cmp.Or(input, stdin), Stdout: stdout, Stderr: stderr}
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if j.Command.Verbatim {
		cmd.SysProcAttr.CmdLine = strings.Join(append([]string{syscall.EscapeArg(cmd.Args[0])}, cmd.Args[1:]...), " ")
	}
	object, err := tree.StartInJob(cmd)
	if err != nil {
		return job.Outcome{Failure: job.FailedAt(job.StageExec, err)}
	}
	defer object.Close()
	c, ended := &windowsChild{JobObject: object}, make(chan os.Signal, 1)
	go func() {
		_ = cmd.Wait()
		c.exit.Store(&job.Status{Code: cmd.ProcessState.ExitCode()})
		ended <- nil
	}()
	outcome := follow(context.Background(), j, cmd.Process.Pid, c, ended, link)
	outcome.Result, outcome.State = j.Dir.ReadResult(), j.Dir.ReadState()
	return outcome
}

type windowsChild struct {
	*tree.JobObject
	exit atomic.Pointer[job.Status]
}

func (c *windowsChild) status() *job.Status { return c.exit.Load() }

func (c *windowsChild) Empty() bool { return c.status() != nil && c.JobObject.Empty() }

func (*windowsChild) measure(int64) tree.Usage { return tree.Usage{} }

func (c *windowsChild) totals() tree.Usage { return c.Totals() }
