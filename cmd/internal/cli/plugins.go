package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
)

func (g *globals) listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "list",
		Short:             "Show the plugins, which are active, and why any were skipped",
		Args:              exactly(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		PreRun: func(cmd *cobra.Command, _ []string) {
			if !cmd.Flags().Changed("log-level") {
				g.logLevel = "error" // The list itself says what was skipped.
			}
		},
		RunE: g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
			plugins, err := h.Plugins(ctx)
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(plugins)
			case len(plugins) == 0:
				fmt.Println("There are no plugins. Add one with: adapter-host install BINARY")
				return nil
			default:
				return printPlugins(plugins)
			}
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON for a program to read")
	return cmd
}

func printPlugins(plugins []host.Plugin) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TYPE\tVERSION\tPROTOCOL\tSTATE\tFILE")
	var reasons strings.Builder
	for _, plugin := range plugins {
		state, protocol := "available", "-"
		switch {
		case plugin.Skipped != "":
			state = "skipped"
			fmt.Fprintf(&reasons, "\nSkipped %s: %s", oneLine(plugin.Path), oneLine(plugin.Skipped))
		case plugin.Active:
			state = "active"
		}
		if plugin.Pinned {
			state += ", pinned"
		}
		if plugin.Fallback {
			state += ", fallback"
		}
		if plugin.Protocol != 0 {
			protocol = strconv.Itoa(plugin.Protocol)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", cmp.Or(plugin.Type, "-"), cmp.Or(plugin.Version, "-"), protocol, state,
			oneLine(plugin.Path))
	}
	if reasons.Len() > 0 {
		fmt.Fprintln(table, &reasons)
	}
	return table.Flush()
}

func (g *globals) installCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "install BINARY",
		Short: "Add a plugin to the adapters directory",
		Long: `Add a plugin to the adapters directory, and record its SHA-256, which is checked at every launch.

Live hosts move to it within a second if it is the highest release of its type and no other is pinned.`,
		Args: exactly(1),
		RunE: g.withHost(func(ctx context.Context, h *host.Host, args []string) error {
			plugin, err := h.Install(ctx, args[0])
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(plugin)
			}
			fmt.Printf("Installed %s %s as %s\n", plugin.Type, plugin.Version, plugin.Path)
			return nil
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON for a program to read")
	return cmd
}

func (g *globals) useCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "use TYPE {VERSION | latest}",
		Short: "Pin a type to one version, or let it follow the highest",
		Example: `  adapter-host use process 1.2.0    # roll back
  adapter-host use process latest   # remove the pin`,
		Args:              exactly(2),
		ValidArgsFunction: g.completeUse,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, args []string) error {
			if err := h.Use(ctx, args[0], args[1]); err != nil {
				return err
			}
			if args[1] == "latest" {
				fmt.Printf("New runs of %s use its highest version.\n", args[0])
			} else {
				fmt.Printf("New runs of %s use %s.\n", args[0], args[1])
			}
			return nil
		}),
	}
}

func (g *globals) removeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove TYPE VERSION",
		Short: "Delete a version from the adapters directory",
		Long:  "Delete a version from the adapters directory. Its runs in flight finish, and live hosts move to the next version.",
		Args:  exactly(2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, start string) ([]string, cobra.ShellCompDirective) {
			words, directive := g.completeUse(cmd, args, start)
			return slices.DeleteFunc(words, func(word string) bool { return word == "latest" }), directive
		},
		RunE: g.withHost(func(ctx context.Context, h *host.Host, args []string) error {
			if err := h.Remove(ctx, args[0], args[1]); err != nil {
				return err
			}
			fmt.Printf("Removed %s %s.\n", args[0], args[1])
			return nil
		}),
	}
}

func (g *globals) completeUse(
	cmd *cobra.Command, args []string, _ string,
) (words []string, _ cobra.ShellCompDirective) {
	g.logLevel = "off"
	_ = g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
		plugins, err := h.Plugins(ctx)
		for _, plugin := range plugins {
			switch {
			case plugin.Skipped != "":
			case len(args) == 0:
				words = append(words, plugin.Type)
			case len(args) == 1 && plugin.Type == args[0]:
				words = append(words, plugin.Version)
			}
		}
		return err
	})(cmd, args)
	if len(args) == 1 {
		words = append(words, "latest")
	}
	return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
}
