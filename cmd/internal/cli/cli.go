// Package cli is the command line of adapter-host.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// exitStatus ends the program with a status and no message, because the command has already said why.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprint("exit status ", int(s)) }

// globals are the flags of every command.
type globals struct {
	dir, logLevel, startTimeout, attach string
}

// Main runs the command line, and returns the status to exit with.
func Main(version string) int {
	var g globals
	root := &cobra.Command{
		Use:     "adapter-host",
		Version: version,
		Short:   "Run a command as a Paperclip agent, through an adapter plugin",
		Example: `  adapter-host run -- echo hello
  adapter-host run agent.json --secrets-file .env
  adapter-host paperclip install`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.PersistentFlags().
		StringVar(&g.dir, "dir", "", "the adapters `directory` (default $PAPERCLIP_HOME/external-adapters)")
	root.PersistentFlags().
		StringVar(&g.logLevel, "log-level", cmp.Or(os.Getenv("ADAPTER_HOST_LOG_LEVEL"), "warn"), "the `level` of the host's own log: debug, info, warn, error or off")
	root.PersistentFlags().
		StringVar(&g.attach, "attach", os.Getenv("ADAPTER_HOST_ATTACH"), "the `address` of a plugin that was started with -debug")
	root.PersistentFlags().
		StringVar(&g.startTimeout, "start-timeout", "", "the `time` that a plugin gets for its handshake (default $ADAPTER_HOST_START_TIMEOUT, else 10s)")
	_ = root.MarkPersistentFlagDirname("dir")
	_ = root.RegisterFlagCompletionFunc("log-level",
		cobra.FixedCompletions([]string{"debug", "info", "warn", "error", "off"}, cobra.ShellCompDirectiveNoFileComp))
	run, check := g.runCommand(), g.checkCommand()
	root.AddCommand(run, check, g.psCommand(), g.logsCommand(), g.stopCommand(), g.stateCommand(), g.targetsCommand(),
		g.listCommand(), g.installCommand(), g.useCommand(), g.removeCommand(), g.serveCommand(), g.paperclipCommand(),
		g.metricsCommand(), g.notifyCommand())

	// With a handler, writing to a closed pipe is an error to act on, not the end of the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), stopSignals()...)
	defer stop()
	cmd, err := root.ExecuteContextC(ctx)
	if status, reported := errors.AsType[exitStatus](err); reported || err == nil {
		return int(status)
	}
	lines := strings.Split(err.Error(), "\n")
	for i := range lines {
		lines[i] = oneLine(lines[i])
	}
	fmt.Fprintln(os.Stderr, "adapter-host:", strings.Join(lines, "\n"))
	// A program that reads the JSON is promised an answer.
	refusal := shared.Refusal(shared.CodeInvalidConfig, err.Error())
	asJSON, _ := cmd.Flags().GetBool("json")
	switch {
	case cmd == run && asJSON:
		_ = printEvent("result", "result", refusal)
	case cmd == check && asJSON:
		_ = printReportAsJSON(refusal.Report())
	}
	if cmd == run {
		return statusAdapterFailed
	}
	return 1
}

// stopSignals leaves SIGHUP alone under nohup.
var stopSignals = sync.OnceValue(func() []os.Signal {
	if signal.Ignored(syscall.SIGHUP) {
		return []os.Signal{os.Interrupt, syscall.SIGTERM}
	}
	return []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP}
})

func (g *globals) open(secrets host.SecretResolver) (*host.Host, error) {
	level := hclog.LevelFromString(g.logLevel)
	if level == hclog.NoLevel {
		return nil, fmt.Errorf("--log-level is %q, but must be debug, info, warn, error or off", g.logLevel)
	}
	text := cmp.Or(g.startTimeout, os.Getenv("ADAPTER_HOST_START_TIMEOUT"), "10s")
	startTimeout, err := time.ParseDuration(text)
	if err != nil || startTimeout <= 0 {
		return nil, fmt.Errorf("--start-timeout or ADAPTER_HOST_START_TIMEOUT is %q, but must be a time such as 30s", text)
	}
	logger := hclog.New(&hclog.LoggerOptions{Name: "adapter-host", Level: level, Output: os.Stderr, DisableTime: true})
	return host.New(
		host.Options{Dir: g.dir, Secrets: secrets, Logger: logger, StartTimeout: startTimeout, Attach: g.attach})
}

// withHost makes a command's body from a function that needs a host.
func (g *globals) withHost(
	body func(ctx context.Context, h *host.Host, args []string) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		h, err := g.open(nil)
		if err != nil {
			return err
		}
		defer h.Close()
		return body(cmd.Context(), h, args)
	}
}

// exactly is cobra.ExactArgs with a message that shows the usage.
func exactly(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != n {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
