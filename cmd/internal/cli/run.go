package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// The exit statuses of run, as timeout(1) and shells have them.
const (
	statusTimedOut      = 124
	statusAdapterFailed = 125
	statusNotExecutable = 126
	statusNotFound      = 127
	statusSignalBase    = 128
)

func (g *globals) runCommand() *cobra.Command {
	var flags requestFlags
	var attachmentsDir string
	cmd := &cobra.Command{
		Use:   "run {CONFIG.json | - | -- COMMAND [ARG...]}",
		Short: "Run an agent config, or a command",
		Long: `Run an agent config, or a command, as Paperclip would.

The command's output is passed through live, and a closing report goes to stderr. The first Ctrl-C asks the command to
stop, and the second kills it.

The exit status is the command's own, or: 124 after a timeout, 125 for a failure of the adapter or one that the command
reported, 126 if the command is not executable, 127 if it was not found, 128+n for signal n.`,
		Example: `  adapter-host run -- python3 job.py
  adapter-host run agent.json --secrets-file .env --task TASK-7
  adapter-host run agent.json --like DAT-53
  adapter-host run agent.json --json | tail -n 1
  cat orders.csv | adapter-host run --sandbox --timeout 5m -- wc -l`,
		RunE: g.withRequest(&flags, func(ctx context.Context, adapter shared.Adapter, req shared.Request) error {
			var out printer = &textPrinter{onTerminal: isatty.IsTerminal(os.Stderr.Fd())}
			if flags.json {
				out = newJSONPrinter()
			}
			if attachmentsDir != "" {
				if err := os.MkdirAll(attachmentsDir, 0o777); err != nil {
					return fmt.Errorf("--attachments-dir cannot be used: %w", err)
				}
				out = saver{out, attachmentsDir}
			}
			return run(ctx, stateKeeper{adapter, flags.pipeline.stateFile, flags.like != ""}, req, out)
		}),
	}
	flags.register(cmd)
	cmd.Flags().BoolVar(&flags.stdin, "stdin", false, "pass this program's standard input on to a config's command too")
	cmd.Flags().StringVar(&attachmentsDir, "attachments-dir", "", "save the run's attachments in this `directory`")
	_ = cmd.MarkFlagDirname("attachments-dir")
	return cmd
}

// printer shows a run. An error means that standard output cannot be written.
type printer interface {
	event(shared.Event) error
	result(result shared.Result, elapsed time.Duration) error
}

func run(ctx context.Context, adapter shared.Adapter, req shared.Request, out printer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	interrupts := watchInterrupts()
	req.Kill = interrupts.kill
	var writeErr error
	started := time.Now()
	result, err := adapter.Execute(ctx, req, func(event shared.Event) {
		// With nobody to read its output the command should stop, as it would in a pipeline.
		if err := out.event(event); err != nil && writeErr == nil {
			writeErr = err
			cancel()
		}
	})
	if err != nil {
		result = host.ResultOf(err)
	}
	if req.Stdin == nil && req.StdinFile == nil && !result.NotStarted && hasUnreadInput() {
		// The result fails likewise.
		_ = out.event(shared.Event{Warning: "The input was not passed to the command. Add --stdin for that."})
	}
	switch writeErr = errors.Join(writeErr, out.result(result, time.Since(started))); {
	case errors.Is(writeErr, syscall.EPIPE):
		return exitStatus(statusSignalBase + int(syscall.SIGPIPE))
	case writeErr != nil:
		return writeErr
	case result.ErrorCode == shared.CodeCancelled:
		return exitStatus(statusSignalBase + int(interrupts.first()))
	default:
		return exitStatus(statusOf(result))
	}
}

func statusOf(result shared.Result) int {
	signalNumber := int(gjson.GetBytes(result.ResultJSON, "signalNumber").Int())
	switch code := result.ErrorCode; {
	case code == "":
		return 0
	case code == shared.CodeExitNonzero && result.ExitCode != nil:
		return *result.ExitCode
	case code == shared.CodeKilledBySignal && signalNumber > 0:
		return statusSignalBase + signalNumber
	case result.TimedOut:
		return statusTimedOut
	case code == shared.CodeCommandNotExecutable:
		return statusNotExecutable
	case code == shared.CodeCommandNotFound:
		return statusNotFound
	default:
		return statusAdapterFailed
	}
}

// interrupts follows the stop signals for the rest of the program's life. The first has already cancelled the command's
// context; the second kills the run; the third ends this program, which a blocked pipe might otherwise hold.
type interrupts struct {
	kill     chan struct{}
	received chan os.Signal
}

func watchInterrupts() interrupts {
	i := interrupts{kill: make(chan struct{}), received: make(chan os.Signal, 1)}
	signal.Notify(i.received, stopSignals()...)
	signals := make(chan os.Signal, 3)
	signal.Notify(signals, stopSignals()...)
	go func() {
		if <-signals == os.Interrupt {
			go fmt.Fprintln(os.Stderr, "adapter-host: stopping the command; press Ctrl-C again to kill it")
		}
		<-signals
		close(i.kill)
		<-signals
		os.Exit(statusSignalBase + int(i.first()))
	}()
	return i
}

func (i interrupts) first() syscall.Signal {
	select {
	case received := <-i.received:
		return received.(syscall.Signal)
	default:
		return syscall.SIGINT
	}
}

// inheritInput gives a command this program's input, if that is piped or redirected.
func inheritInput(req *shared.Request) {
	info, err := os.Stdin.Stat()
	switch {
	case err != nil, !info.Mode().IsRegular() && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0:
	case runtime.GOOS == "windows":
		req.Stdin = os.Stdin
	default:
		req.StdinFile = os.Stdin
	}
}

func (g *globals) checkCommand() *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "check {CONFIG.json | - | -- COMMAND [ARG...]}",
		Short: "Test whether a config could run, without running it",
		Long: `Test whether a config could run, as Paperclip's Test Environment button does. Nothing is run or created.

The exit status is 0 if it could, warnings or not, and 1 otherwise.`,
		Example: "  adapter-host check agent.json --secrets-file .env",
		RunE: g.withRequest(&flags, func(ctx context.Context, adapter shared.Adapter, req shared.Request) error {
			report, err := adapter.TestEnvironment(ctx, req)
			if err != nil {
				return err
			}
			if flags.json {
				err = printReportAsJSON(report)
			} else {
				printReport(report)
			}
			if err == nil && report.Status() == "fail" {
				return exitStatus(1)
			}
			return err
		}),
	}
	flags.register(cmd)
	return cmd
}

func printReportAsJSON(report shared.Report) error {
	return printJSON(map[string]any{"status": report.Status(), "checks": report.Checks})
}

func printReport(report shared.Report) {
	printChecks(report.Checks)
	fmt.Println("Result:", report.Status())
}

func printChecks(checks []shared.Check) {
	for _, check := range checks {
		fmt.Printf("%-5s  %s\n", check.Level, oneLine(check.Message))
		if check.Hint != "" {
			fmt.Printf("       %s\n", oneLine(check.Hint))
		}
	}
}
