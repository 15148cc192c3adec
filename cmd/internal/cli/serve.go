package cli

import (
	"cmp"
	"context"
	"io"
	"net"
	"os"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/cmd/internal/tune"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
)

func (g *globals) serveCommand() *cobra.Command {
	var adapterType string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Answer the Paperclip bridge on stdin and stdout",
		Long: `Answer the Paperclip bridge on stdin and stdout. The bridge starts this command by itself.

When stdin ends, the runs in flight are cancelled, but for those with surviveRestart. docs/architecture.md specifies the frames.`,
		Args:              exactly(0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
			in, inErr := asSocket(os.Stdin)
			out, outErr := asSocket(os.Stdout)
			if err := cmp.Or(inErr, outErr); err != nil {
				return err
			}
			tune.RelaxTimers()
			tune.Narrow() // Node, at the other end, has one thread too.
			return paperclip.Serve(ctx, h, adapterType, in, out)
		}),
	}
	cmd.Flags().StringVar(&adapterType, "type", "process", "the `type` of the plugin to serve")
	return cmd
}

// asSocket uses a socket as one, so that waiting for it holds no thread. Node's pipes are sockets.
func asSocket(stream *os.File) (io.ReadWriter, error) {
	// FileConn would leave any other kind of file non-blocking.
	if info, err := stream.Stat(); err == nil && info.Mode()&os.ModeSocket != 0 {
		return net.FileConn(stream)
	}
	return stream, nil
}
