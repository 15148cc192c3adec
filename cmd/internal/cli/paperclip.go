package cli

import (
	"cmp"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
)

func (g *globals) serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Answer the Paperclip bridge on stdin and stdout",
		Long: `Answer the Paperclip bridge on stdin and stdout. The bridge starts this command by itself.

When stdin ends, the runs in flight are cancelled. docs/bridge.md specifies the frames.`,
		Args:              exactly(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
			in, err := openStdin()
			if err != nil {
				return err
			}
			return paperclip.Serve(ctx, h.Adapter("process"), in, os.Stdout)
		}),
	}
}

// openStdin reads a socket as one, which lets the Go runtime sleep while it waits. Node's pipes are sockets.
func openStdin() (io.Reader, error) {
	// FileConn would leave any other kind of file non-blocking.
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeSocket != 0 {
		return net.FileConn(os.Stdin)
	}
	return os.Stdin, nil
}

func (g *globals) paperclipCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "paperclip",
		Short: "Install the adapter into a Paperclip server, or remove it",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		g.installationCommand("install", "Install or upgrade the adapter in a Paperclip server on this machine",
			func(ctx context.Context, in paperclip.Installation) error {
				return withOwnDir(func(dir string) error { return in.Install(ctx, dir) })
			}),
		g.installationCommand("uninstall", "Remove the adapter, and name the agents that fall back to the built-in one",
			func(ctx context.Context, in paperclip.Installation) error { return in.Uninstall(ctx) }),
		&cobra.Command{
			Use:   "pack DIRECTORY",
			Short: "Write the adapter package, to register it yourself",
			Args:  exactly(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				return withOwnDir(func(dir string) error { return paperclip.Pack(cmd.Context(), dir, args[0]) })
			},
		})
	return cmd
}

func (g *globals) installationCommand(name, short string, body func(context.Context, paperclip.Installation) error) *cobra.Command {
	in := paperclip.Installation{Progress: os.Stdout}
	cmd := &cobra.Command{
		Use:               name,
		Short:             short,
		Long:              short + ".\n\nFor an authenticated server, set PAPERCLIP_API_KEY to an instance admin's API key.",
		Args:              exactly(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			in.URL = cmp.Or(in.URL, os.Getenv("PAPERCLIP_API_URL"), "http://127.0.0.1:3100")
			in.APIKey, in.Dir = strings.TrimSpace(os.Getenv("PAPERCLIP_API_KEY")), g.dir
			return body(cmd.Context(), in)
		},
	}
	cmd.Flags().StringVar(&in.URL, "url", "", "the server's `URL` (default $PAPERCLIP_API_URL, else http://127.0.0.1:3100)")
	cmd.Flags().StringVar(&in.Type, "type", "process", "the adapter's `name` in Paperclip: process replaces the built-in, process_plugin stands beside it")
	_ = cmd.RegisterFlagCompletionFunc("type", cobra.FixedCompletions([]string{"process", "process_plugin"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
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
