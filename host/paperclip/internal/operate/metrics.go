package operate

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
)

// agentMetrics are one agent's.
type agentMetrics struct {
	runs.AgentOutcomes
	underWay, stuck int
}

func seconds(at time.Time) float64 {
	if at.IsZero() {
		return 0
	}
	return float64(at.UnixMilli()) / 1000
}

var gauges = []struct {
	name, help string
	value      func(agentMetrics) float64
}{
	{
		"last_success_timestamp_seconds",
		"When a run of the agent last succeeded, or 0.",
		func(m agentMetrics) float64 { return seconds(m.LastSuccess) },
	},
	{
		"last_failure_timestamp_seconds",
		"When a run of the agent last failed, or 0.",
		func(m agentMetrics) float64 { return seconds(m.LastFailure) },
	},
	{
		"runs_under_way",
		"The agent's runs that have not ended.",
		func(m agentMetrics) float64 { return float64(m.underWay) },
	},
	{
		"stuck_tasks",
		"The agent's tasks that wait for sub-tasks which cannot go on.",
		func(m agentMetrics) float64 { return float64(m.stuck) },
	},
}

// label returns other people's text as a label's value.
func label(text string) string {
	text = strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, ""), unicode.IsControl), " ")
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
}

// WriteMetrics writes Prometheus's text format. It needs no server.
func WriteMetrics(ctx context.Context, registry *runs.Registry, out io.Writer) error {
	live, err := registry.List(ctx, false)
	if err != nil {
		return err
	}
	agents := map[string]agentMetrics{}
	for id, outcomes := range runs.Outcomes(registry.Dir()) {
		agents[id] = agentMetrics{AgentOutcomes: outcomes}
	}
	count := func(id, name string, underWay, stuck int) {
		if m := agents[id]; id != "" {
			m.Name, m.underWay, m.stuck = cmp.Or(m.Name, name), m.underWay+underWay, m.stuck+stuck
			agents[id] = m
		}
	}
	for _, run := range live {
		count(run.AgentID, run.AgentName, 1, 0)
	}
	records := store.Store{Dir: registry.Dir()}
	for _, key := range records.Watched() {
		watch, _ := records.Watch(key) // It may have ended meanwhile.
		if watch == nil {
			continue
		}
		if state, _ := records.TaskStateOf(watch.Agent.ID, watch.TaskID); state != nil && state.IsStuck {
			count(watch.Agent.ID, watch.Agent.Name, 0, 1)
		}
	}
	var text strings.Builder
	for _, gauge := range gauges {
		name := "paperclip_adapter_" + gauge.name
		fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s gauge\n", name, gauge.help)
		for _, id := range slices.Sorted(maps.Keys(agents)) {
			fmt.Fprintf(&text, "%s{agent=%s,agent_id=%s} %s\n", name, label(cmp.Or(agents[id].Name, id)), label(id),
				strconv.FormatFloat(gauge.value(agents[id]), 'f', -1, 64))
		}
	}
	_, err = io.WriteString(out, text.String())
	return err
}
