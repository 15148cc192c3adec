package task

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
)

// maxRoutineRuns is the most that Paperclip lists.
const maxRoutineRuns = 200

var errTriggerGone = fmt.Errorf("the trigger of this task is not among the routine's last %d, or their payloads are too large to list", maxRoutineRuns)

// fetchParams returns the payload of the routine's trigger, or nil for a task that no routine made.
func (r *run) fetchParams(ctx context.Context) (json.RawMessage, error) {
	w := r.wake
	// Only a routine's first wake says that it is one.
	isRoutine := w.source == "routine.dispatch"
	mayBeRoutine := w.source != "issue.create" && (w.describesTask || w.reason != "" && w.reason != reasonAssigned)
	if !isRoutine && (!mayBeRoutine || r.unreachable() != nil) {
		return nil, nil
	}
	issue, err := r.call(ctx, http.MethodGet, nil)
	switch {
	case err != nil && !isRoutine && (api.IsUnreachable(err) || !api.IsTransient(err)):
		// An agent that never reaches the API must still be able to do plain tasks.
		r.warn("Could not ask whether this task has parameters from a routine, so the run gets none: %v.", err)
		return nil, nil
	case err != nil || issue.Get("originKind").Str != "routine_execution":
		return nil, err
	}
	// Payloads can be large, and the row is nearly always among the first.
	for _, limit := range []int{5, maxRoutineRuns} {
		triggers, err := r.server.List(ctx, limit, "routines", issue.Get("originId").Str, "runs")
		if err != nil {
			return nil, err
		}
		for _, trigger := range triggers.ForEach {
			// The last row of a list that was too large to read is cut off.
			if trigger.Get("id").Str == issue.Get("originRunId").Str && gjson.Valid(trigger.Raw) {
				return json.RawMessage(trigger.Get("triggerPayload").Raw), nil
			}
		}
	}
	return nil, errTriggerGone
}
