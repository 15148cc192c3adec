package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

func (g *globals) tasksCommand() *cobra.Command {
	var asJSON bool
	cmd := g.serverCommand("tasks", "List the tasks that need a person", new(paperclip.Installation),
		func(ctx context.Context, in paperclip.Installation) error {
			tasks, err := in.Tasks(ctx)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(tasks)
			case len(tasks) == 0:
				fmt.Println("No task needs a person.")
				return nil
			}
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "TASK\tAGENT\tSTATE\tAGE\tCAUSE\tNEXT")
			for _, t := range tasks {
				fmt.Fprintf(table, "%s\t%s\t%s\t%v\t%s\t%s\n", oneLine(t.Task), cell(t.Agent, 24), t.State,
					time.Since(t.Since).Round(time.Second), cell(t.Cause, 80), oneLine(t.Next))
			}
			return table.Flush()
		})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON for a program to read")
	return cmd
}

// takingArguments lets a command of serverCommand's have one or more, which it puts into args.
func takingArguments(cmd *cobra.Command, args *[]string) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, given []string) error {
		if *args = given; len(given) == 0 {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
	return cmd
}

func (g *globals) retryCommand() *cobra.Command {
	var tasks []string
	var dryRun bool
	cmd := takingArguments(
		g.serverCommand("retry TASK...", "Lift a task's holds and run it again, or a parent's failed sub-tasks and its join",
			&paperclip.Installation{Progress: os.Stdout},
			func(ctx context.Context, in paperclip.Installation) error { return in.Retry(ctx, tasks, dryRun) }),
		&tasks,
	)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would run")
	return cmd
}

func (g *globals) applyCommand() *cobra.Command {
	var paths []string
	var company string
	var dryRun bool
	cmd := takingArguments(g.serverCommand("apply FILE...", "Create or update the agent that each file names",
		&paperclip.Installation{Progress: os.Stdout},
		func(ctx context.Context, in paperclip.Installation) error {
			files, problems := make([]paperclip.AgentFile, len(paths)), make([]error, len(paths))
			for i, path := range paths {
				files[i], problems[i] = readAgentFile(path)
			}
			if err := errors.Join(problems...); err != nil {
				return err
			}
			return in.Apply(ctx, files, company, dryRun)
		}), &paths)
	cmd.ValidArgsFunction = cobra.FixedCompletions([]string{"json"}, cobra.ShellCompDirectiveFilterFileExt)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would change")
	cmd.Flags().StringVar(&company, "company", "", "the company's `name` or id, if the server has several")
	return cmd
}

// agentMembers are those of Paperclip's agent that a file may set beside adapterConfig.
var agentMembers = []string{"role", "title", "capabilities", "runtimeConfig", "budgetMonthlyCents"}

func readAgentFile(path string) (file paperclip.AgentFile, err error) {
	document, members, err := readObject(path)
	if err != nil {
		return file, err
	}
	file = paperclip.AgentFile{
		Path:    path,
		Name:    strings.TrimSpace(agentconfig.Get(document, "name").Str),
		Members: map[string]json.RawMessage{},
	}
	if file.Config, file.AdapterType, err = unwrap(document); err != nil {
		return file, fmt.Errorf("%s: %w", path, err)
	}
	if file.Name == "" || !gjson.ParseBytes(file.Config).IsObject() {
		return file, fmt.Errorf(`%s must have the agent's "name", and its config as an object`, path)
	}
	for name, value := range members {
		if key := agentconfig.Spelling(name, agentMembers); key != "" && agentconfig.Get(document, "adapterConfig").Exists() {
			file.Members[key] = value
		}
	}
	return file, nil
}

func (g *globals) metricsCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "metrics",
		Short:             "Print each agent's last success and failure, runs and stuck tasks, for Prometheus",
		Args:              exactly(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
			return paperclip.WriteMetrics(ctx, h, os.Stdout)
		}),
	}
}

func (g *globals) notifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "notify",
		Short: "Test the webhook of notify.json",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use: "test", Short: "Send a test event", Args: exactly(0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := paperclip.Installation{Dir: g.dir}.SendTestAlert(cmd.Context())
			if err == nil {
				fmt.Println("The webhook took the test event.")
			}
			return err
		},
	})
	return cmd
}

// agentID takes an agent's name or id.
func (g *globals) agentID(ctx context.Context, agent string) (string, error) {
	var in paperclip.Installation
	_ = g.findServer(&in) // The agents that have run here are known without it.
	return in.AgentID(ctx, agent)
}
