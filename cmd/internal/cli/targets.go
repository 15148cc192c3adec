package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// targetState is a row of the list.
type targetState struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// State is "ready", "unavailable" or "refused".
	State  string `json:"state"`
	Detail string `json:"detail"`
}

func (g *globals) targetsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "targets",
		Short: "Reach each target, and show its state",
		Long:  "Reach each target of targets.json, and show its state. The exit status is 1 unless all are ready.",
		Args:  exactly(0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: g.withHost(func(ctx context.Context, h *host.Host, _ []string) error {
			dir, _ := shared.DefaultAdaptersDir() // Opening the host has said what is wrong.
			file := filepath.Join(cmp.Or(g.dir, dir), shared.TargetsFile)
			_, entries, err := readObject(file)
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			states := reachTargets(ctx, h.Adapter("process"), entries)
			switch {
			case asJSON:
				err = printJSON(states)
			case len(states) == 0:
				_, err = fmt.Printf("There are no targets. Name some in %s.\n", file)
			default:
				table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
				for _, s := range append([]targetState{{"NAME", "KIND", "STATE", "DETAIL"}}, states...) {
					fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", oneLine(s.Name), s.Kind, s.State, oneLine(s.Detail))
				}
				err = table.Flush()
			}
			if err == nil && slices.ContainsFunc(states, func(s targetState) bool { return s.State != "ready" }) {
				return exitStatus(1)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON for a program to read")
	return cmd
}

func reachTargets(ctx context.Context, adapter shared.Adapter, entries map[string]json.RawMessage) []targetState {
	maps.DeleteFunc(entries, func(name string, entry json.RawMessage) bool {
		return name == "$schema" || name == "version" && entry[0] != '{'
	})
	states := make([]targetState, len(entries))
	var asking sync.WaitGroup
	for i, name := range slices.Sorted(maps.Keys(entries)) {
		s := &states[i]
		*s = targetState{Name: name, Kind: "ssh", State: "refused"}
		if !agentconfig.Get(entries[name], "ssh").Exists() {
			s.Kind = "kubernetes"
		}
		asking.Go(func() {
			config, _ := json.Marshal(map[string]string{"target": name, "command": "true"})
			report, err := adapter.TestEnvironment(ctx, shared.Request{Config: config})
			if err != nil {
				report = host.ResultOf(err).Report()
			}
			// The first line is about the target, unless the run is refused before it is reached.
			first := report.Checks[max(slices.IndexFunc(report.Checks, func(c shared.Check) bool { return c.Level != shared.LevelWarn }), 0)]
			s.Detail = first.Message
			switch {
			case first.Code != "process_target":
			case first.Level == shared.LevelInfo:
				s.State = "ready"
			default:
				s.State = "unavailable"
			}
		})
	}
	asking.Wait()
	return states
}
