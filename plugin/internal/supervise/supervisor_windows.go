package supervise

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// runJob does one job in this process, up to the end of its last process. input may be nil. The caller removes the
// directory.
func runJob(j *spec.Job, input, stdout, stderr *os.File, link pluginLink) spec.Outcome {
	if j.Command.IsConfined() {
		return spec.Outcome{Failure: spec.FailedAt(spec.StageConfine, errors.ErrUnsupported)}
	}
	stdin, err := privateDir{j.Dir}.Create(func() error { return nil })
	if err != nil {
		return spec.Outcome{Failure: spec.FailedAt(spec.StageSetup, err)}
	}
	defer stdin.Close()
	cmd := &exec.Cmd{
		Path:   j.Command.Path,
		Args:   j.Command.Args,
		Env:    j.Command.Env,
		Dir:    j.Command.Cwd,
		Stdin:  cmp.Or(input, stdin),
		Stdout: stdout,
		Stderr: stderr,
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if j.Command.Verbatim {
		cmd.SysProcAttr.CmdLine = strings.Join(append([]string{syscall.EscapeArg(cmd.Args[0])}, cmd.Args[1:]...), " ")
	}
	object, err := startInJob(cmd)
	if err != nil {
		return spec.Outcome{Failure: spec.FailedAt(spec.StageExec, err)}
	}
	defer object.Close()
	c, ended := &windowsChild{JobObject: object}, make(chan os.Signal, 1)
	go func() {
		_ = cmd.Wait()
		c.exit.Store(&spec.Status{Code: cmd.ProcessState.ExitCode()})
		ended <- nil
	}()
	outcome := follow(context.Background(), j, cmd.Process.Pid, c, ended, link)
	outcome.Result, outcome.State = privateDir{j.Dir}.ReadResult(), privateDir{j.Dir}.ReadState()
	return outcome
}

type windowsChild struct {
	*JobObject
	exit atomic.Pointer[spec.Status]
}

func (c *windowsChild) status() *spec.Status { return c.exit.Load() }

func (c *windowsChild) Empty() bool { return c.status() != nil && c.JobObject.Empty() }

func (*windowsChild) measure(int64) usage { return usage{} }

func (c *windowsChild) totals() usage { return c.Totals() }

// Main returns at once, because Windows has no supervisor processes.
func Main() {}
