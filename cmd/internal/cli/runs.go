package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

func (g *globals) psCommand() *cobra.Command {
	var all, asJSON bool
	var filter runFilter
	cmd := &cobra.Command{
		Use:               "ps",
		Short:             "Show the runs of every host of the adapters directory",
		Args:              exactly(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
			all = all || filter.since != 0 || filter.state != "" && !slices.Contains(liveStates, strings.ToLower(filter.state))
			runs, err := h.Runs(ctx, all)
			runs, invalid := filter.apply(runs, func(agent string) (string, error) { return g.agentID(ctx, agent) })
			switch {
			case invalid != nil:
				return invalid
			case len(runs) == 0 && err != nil:
				return err
			case asJSON:
				return errors.Join(err, printJSON(runs))
			case len(runs) == 0 && all:
				fmt.Println("There are no runs.")
			case len(runs) == 0:
				fmt.Println("No run is under way. --all shows recent ones.")
			default:
				return errors.Join(err, printRuns(runs))
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "add the recent runs")
	cmd.Flags().StringVar(&filter.agent, "agent", "", "only the runs of the agent with this `name` or id")
	cmd.Flags().
		StringVar(&filter.state, "state", "", "only runs in this `state`, such as running, disconnected, succeeded or failed")
	cmd.Flags().DurationVar(&filter.since, "since", 0, "only runs that started within this `time`, such as 12h")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON for a program to read")
	return cmd
}

// runFilter is ps's flags. The zero value lets every run pass.
type runFilter struct {
	agent, state string
	since        time.Duration
}

var liveStates = []string{"waiting", "running", "disconnected", "stopping", "delivering"}

func (f runFilter) apply(runs []host.Run, idOf func(agent string) (string, error)) ([]host.Run, error) {
	state, states := strings.ToLower(f.state), append([]string{"ended", "lost", "succeeded", "failed"}, liveStates...)
	if state != "" && !slices.Contains(states, state) {
		return nil, fmt.Errorf("--state is %q%s, but must be one of %s", f.state, agentconfig.Suggestion(state, states),
			strings.Join(states, ", "))
	}
	isAgents := func(run host.Run) bool {
		return f.agent == "" || run.AgentID == f.agent || strings.EqualFold(run.AgentName, f.agent)
	}
	if f.agent != "" && !slices.ContainsFunc(runs, isAgents) {
		var err error
		if f.agent, err = idOf(f.agent); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(runs, func(run host.Run) bool {
		hasFailed := run.ErrorCode != "" || run.State == "lost" || run.Delivery == "failed"
		isInState := state == "" || state == run.State || state == "failed" && hasFailed ||
			state == "succeeded" && run.State == "ended" && !hasFailed
		return !isAgents(run) || !isInState || f.since > 0 && time.Since(run.StartedAt) > f.since
	}), nil
}

// cell is other people's text in a table.
func cell(text string, width int) string {
	if runes := []rune(oneLine(text)); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return cmp.Or(oneLine(text), "-")
}

func printRuns(runs []host.Run) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RUN\tAGENT\tTASK\tSTATE\tAGE\tCPU\tMEMORY\tCOMMAND\tPROGRESS")
	var failures strings.Builder
	for _, run := range runs {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%v\t%.1fs\t%s\t%s\t%s\n", oneLine(run.ID),
			cell(cmp.Or(run.AgentName, run.AgentID), 24), cell(cmp.Or(run.Task, run.TaskID), 36), stateOf(run),
			time.Since(run.StartedAt).
				Round(time.Second), run.CPUSec, memoryOf(run), cell(run.Command, 48), cell(run.Progress, 60))
		if run.DeliveryError != "" {
			fmt.Fprintf(&failures, "\nThe delivery of %s failed: %s", oneLine(run.ID), oneLine(run.DeliveryError))
		}
	}
	if failures.Len() > 0 {
		fmt.Fprintln(table, &failures)
	}
	return table.Flush()
}

func memoryOf(run host.Run) string {
	if run.MemoryBytes == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f MB", float64(run.MemoryBytes)/(1<<20))
}

func stateOf(run host.Run) string {
	state := run.State
	if !run.EndedAt.IsZero() {
		state = oneLine(cmp.Or(string(run.ErrorCode), "succeeded"))
	}
	if run.Delivery != "" {
		state += map[string]string{"pending": ", delivery pending", "delivered": ", delivered", "failed": ", delivery failed"}[run.Delivery]
	} else if run.State == "delivering" {
		state += ", delivering"
	}
	return state
}

func (g *globals) logsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:               "logs RUN",
		Short:             "Show the end of a run's output",
		Long:              "Show the end of a run's output, with its secrets masked. RUN is the start of its id, or its task's key.",
		Args:              exactly(1),
		ValidArgsFunction: g.completeRun,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, args []string) error {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			var out textPrinter
			isTerminal := isatty.IsTerminal(os.Stdout.Fd())
			err := h.Logs(ctx, args[0], follow, func(event shared.Event) {
				if isTerminal {
					event.Stdout, event.Stderr = withoutEscapes(event.Stdout), withoutEscapes(event.Stderr)
				}
				if out.event(event) != nil {
					cancel()
				}
			})
			if ctx.Err() != nil { // Whoever was reading has had enough.
				return nil
			}
			return err
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the run ends")
	return cmd
}

func (g *globals) stopCommand() *cobra.Command {
	var kill bool
	cmd := &cobra.Command{
		Use:               "stop RUN",
		Short:             "Cancel a run, and wait until it has ended",
		Long:              "Cancel a run, and wait until it has ended. It gets its grace period. RUN is the start of its id, or its task's key.",
		Args:              exactly(1),
		ValidArgsFunction: g.completeRun,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, args []string) error {
			run, err := h.Stop(ctx, args[0], kill)
			if err == nil {
				fmt.Printf("%s: %s\n", oneLine(run.ID), stateOf(run))
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&kill, "kill", false, "skip the grace period")
	return cmd
}

func (g *globals) completeRun(cmd *cobra.Command, args []string, _ string) (ids []string, _ cobra.ShellCompDirective) {
	_ = g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
		runs, err := h.Runs(ctx, false)
		for _, run := range runs {
			ids = append(ids, oneLine(run.ID))
		}
		return err
	})(cmd, args)
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// withoutEscapes keeps a job's output from steering the terminal of whoever reads its log.
func withoutEscapes(output []byte) []byte {
	return controls.ReplaceAllLiteral(output, nil)
}

// controls matches a sequence that sets a colour or moves the cursor, and any control character but a tab or a line
// feed.
var controls = regexp.MustCompile(`\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x{9f}]`)
