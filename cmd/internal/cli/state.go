package cli

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (g *globals) stateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "state",
		Short: "Show, set or clear what an agent keeps from task to task",
		Example: `  adapter-host state show AGENT
  echo 2030-01-08 | adapter-host state set AGENT`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(&cobra.Command{
		Use: "show AGENT", Short: "Print the state as it is", Args: exactly(1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: g.withAgent(func(h *host.Host, args []string) error {
			data, err := h.State(args[0])
			if err == nil {
				_, err = os.Stdout.Write(data)
			}
			return err
		}),
	}, &cobra.Command{
		Use: "set AGENT [FILE]", Short: "Replace it by a file, or by the standard input", Args: cobra.RangeArgs(1, 2),
		RunE: g.withAgent(func(h *host.Host, args []string) (err error) {
			file := os.Stdin
			if len(args) == 2 && args[1] != "-" {
				if file, err = os.Open(args[1]); err != nil {
					return err
				}
				defer file.Close()
			}
			data, err := readState(file)
			if err != nil {
				return err
			}
			return h.SetState(args[0], data)
		}),
	}, &cobra.Command{
		Use:               "clear AGENT",
		Short:             "Make it empty, as at first",
		Args:              exactly(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              g.withAgent(func(h *host.Host, args []string) error { return h.SetState(args[0], nil) }),
	})
	return cmd
}

// readState takes the bytes as they are: only the command knows what they mean.
func readState(file io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(file, shared.MaxStateBytes+1))
	if len(data) > shared.MaxStateBytes {
		return nil, errors.New("the state is over the limit of 1 MiB")
	}
	return data, err
}

// withAgent makes the body of a command whose first argument is an agent's name or id. body gets the id there.
func (g *globals) withAgent(body func(h *host.Host, args []string) error) func(*cobra.Command, []string) error {
	return g.withHost(func(ctx context.Context, h *host.Host, args []string) (err error) {
		if args[0], err = g.agentID(ctx, args[0]); err != nil {
			return err
		}
		return body(h, args)
	})
}
