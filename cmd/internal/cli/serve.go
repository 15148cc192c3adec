package cli

import (
	"context"
	"io"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
)

func (g *globals) serveCommand() *cobra.Command {
	var adapterType string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Answer the Paperclip bridge on stdin and stdout",
		Long: `Answer the Paperclip bridge on stdin and stdout. The bridge starts this command by itself.

When stdin ends, the runs in flight are cancelled, but for those with surviveRestart. docs/bridge.md specifies the frames.`,
		Args:              exactly(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
			in, err := openStdin()
			if err != nil {
				return err
			}
			return paperclip.Serve(ctx, h.Adapter(adapterType), in, os.Stdout)
		}),
	}
	cmd.Flags().StringVar(&adapterType, "type", "process", "the `type` of the plugin to serve")
	return cmd
}

// openStdin reads a socket as one, which lets the Go runtime sleep while it waits. Node's pipes are sockets.
func openStdin() (io.Reader, error) {
	// FileConn would leave any other kind of file non-blocking.
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeSocket != 0 {
		return net.FileConn(os.Stdin)
	}
	return os.Stdin, nil
}
