package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
)

func (g *globals) paperclipCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "paperclip",
		Short: "Install the adapter into a Paperclip server, and look after its agents and tasks",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(g.registerCommand(), g.unregisterCommand(), g.statusCommand(), g.packCommand(), g.tasksCommand(),
		g.retryCommand(), g.applyCommand())
	return cmd
}

func (g *globals) packCommand() *cobra.Command {
	var in paperclip.Installation
	cmd := &cobra.Command{
		Use:   "pack DIRECTORY",
		Short: "Write the adapter package, to register it yourself",
		Args:  exactly(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Dir = g.dir
			return withOwnDir(func(dir string) error { return in.Pack(cmd.Context(), dir, args[0]) })
		},
	}
	addTypeFlag(cmd, &in.Type)
	return cmd
}

func addTypeFlag(cmd *cobra.Command, adapterType *string) {
	cmd.Flags().StringVar(adapterType, "type", "process",
		"the adapter's `name` in Paperclip: process replaces the built-in, process_plugin stands beside it, and an installed plugin's type serves that plugin")
	_ = cmd.RegisterFlagCompletionFunc("type",
		cobra.FixedCompletions([]string{"process", "process_plugin"}, cobra.ShellCompDirectiveNoFileComp))
}

func (g *globals) registerCommand() *cobra.Command {
	in := paperclip.Installation{Progress: os.Stdout}
	cmd := g.serverCommand("install", "Install or upgrade the adapter in a Paperclip server on this machine", &in,
		func(ctx context.Context, in paperclip.Installation) error {
			return withOwnDir(func(dir string) error { return in.Install(ctx, dir) })
		})
	addTypeFlag(cmd, &in.Type)
	return cmd
}

func (g *globals) unregisterCommand() *cobra.Command {
	in := paperclip.Installation{Progress: os.Stdout}
	cmd := g.serverCommand("uninstall", "Remove the adapter, and name the agents that fall back to the built-in one", &in,
		func(ctx context.Context, in paperclip.Installation) error { return in.Uninstall(ctx) })
	addTypeFlag(cmd, &in.Type)
	cmd.Flags().
		BoolVar(&in.Force, "force", false, "remove it although agents that are confined now would then run unconfined")
	return cmd
}

// serverCommand makes a command that calls a Paperclip server.
func (g *globals) serverCommand(
	name, short string, in *paperclip.Installation, body func(context.Context, paperclip.Installation) error,
) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Long: short + ".\n\nFor an authenticated server, set PAPERCLIP_API_KEY to an instance admin's API key,\n" +
			"or run: paperclipai auth login --instance-admin",
		Args:              exactly(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := g.findServer(in); err != nil {
				return err
			}
			return body(cmd.Context(), *in)
		},
	}
	cmd.Flags().
		StringVar(&in.URL, "url", "", "the server's `URL` (default $PAPERCLIP_API_URL, else what Paperclip's config says, else http://127.0.0.1:3100)")
	return cmd
}

// findServer completes an installation that has at most its URL.
func (g *globals) findServer(in *paperclip.Installation) (err error) {
	in.Dir, in.URL = g.dir, cmp.Or(in.URL, os.Getenv("PAPERCLIP_API_URL"))
	if in.URL == "" {
		if in.URL, err = configuredURL(); err != nil {
			return fmt.Errorf("%w; name the server with --url", err)
		}
	}
	in.APIKey = cmp.Or(strings.TrimSpace(os.Getenv("PAPERCLIP_API_KEY")), storedKey(in.URL))
	return nil
}

// storedKey returns the key that "paperclipai auth login" has stored for that very server, or nothing.
func storedKey(serverURL string) string {
	same := strings.NewReplacer("://localhost:", "://127.0.0.1:")
	spell := func(address string) string {
		return same.Replace(strings.TrimSuffix(strings.TrimRight(address, "/"), "/api"))
	}
	adapters, _ := shared.DefaultAdaptersDir() // Without a home, there is no file.
	stored, _ := os.ReadFile(cmp.Or(os.Getenv("PAPERCLIP_AUTH_STORE"), filepath.Join(filepath.Dir(adapters), "auth.json")))
	for address, credential := range gjson.GetBytes(stored, "credentials").ForEach {
		if spell(address.Str) == spell(serverURL) {
			return credential.Get("token").Str
		}
	}
	return ""
}

// configuredURL reads Paperclip's own config. It takes none from the working directory, which could send the API key
// elsewhere.
func configuredURL() (string, error) {
	adapters, err := shared.DefaultAdaptersDir()
	usual := filepath.Join(filepath.Dir(adapters), "instances", cmp.Or(os.Getenv("PAPERCLIP_INSTANCE_ID"), "default"),
		"config.json")
	var config []byte
	if err == nil {
		config, _, err = readObject(cmp.Or(os.Getenv("PAPERCLIP_CONFIG"), usual))
	}
	if _, unreadable := errors.AsType[*fs.PathError](err); err != nil && adapters != "" && !unreadable {
		return "", err
	}
	server := gjson.GetBytes(config, "server")
	address := strings.Trim(server.Get("host").Str, "[]")
	if address == "" || address == "0.0.0.0" || address == "::" {
		address = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(address, cmp.Or(server.Get("port").String(), "3100")), nil
}

func (g *globals) statusCommand() *cobra.Command {
	var asJSON bool
	cmd := g.serverCommand("status",
		"Show the installed types, whether Paperclip uses them, and what their runs can rely on", new(paperclip.Installation),
		func(ctx context.Context, in paperclip.Installation) error {
			types, err := in.Status(ctx)
			switch {
			case err != nil:
				return err
			case asJSON:
				err = printJSON(types)
			case len(types) == 0:
				fmt.Printf("Nothing is installed in %s, so agents of the type process run on its built-in adapter.\n", in.URL)
			default:
				err = printStatus(types)
			}
			if err == nil && slices.ContainsFunc(types, func(t paperclip.TypeStatus) bool { return t.Problem != "" }) {
				return exitStatus(1)
			}
			return err
		})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON for a program to read")
	return cmd
}

func printStatus(types []paperclip.TypeStatus) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "TYPE\tPLUGIN\tVERSION\tAGENTS\tSTATE")
	for _, t := range types {
		state := cmp.Or(t.Problem, "in use")
		if t.FallenBack {
			state = "fallen back to the built-in adapter, without sandbox or policy: " + state
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n", oneLine(t.Type), cmp.Or(t.Plugin, "-"), cmp.Or(t.Version, "-"), t.Agents,
			oneLine(state))
	}
	err := table.Flush()
	for _, t := range types {
		if len(t.Checks) > 0 {
			fmt.Printf("\nFor the type %s:\n", oneLine(t.Type))
			printChecks(t.Checks)
		}
	}
	return err
}

// withOwnDir calls body with the directory of this program, where the plugin is too.
func withOwnDir(body func(dir string) error) error {
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err != nil {
		return err
	}
	return body(filepath.Dir(self))
}
