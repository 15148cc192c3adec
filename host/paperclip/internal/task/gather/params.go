package gather

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/issue"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	// routineSource is in the context of a routine's first wake only.
	routineSource = "routine.dispatch"
	// maxRoutineRuns is the most that Paperclip lists.
	maxRoutineRuns = 200
)

var (
	errTriggerGone = fmt.Errorf("the trigger of this task is not among the routine's last %d, or their payloads are too large to list", maxRoutineRuns)
	errNoAccess    = errors.New("the run has no task or no API token")
)

func withoutParams(err error) *shared.Result {
	return refusal("its parameters could not be fetched", err)
}

// fetchParams returns the payload of the routine's trigger, or a sub-task's parameters in that form, or nil.
func fetchParams(ctx context.Context, task issue.Task) (json.RawMessage, error) {
	row, err := task.Get(ctx, "issues", task.ID)
	if err != nil {
		return nil, err
	}
	if row.Get("originKind").Str != "routine_execution" {
		_, params, err := issue.SplitParams(row.Get("description").Str)
		if params == nil || row.Get("createdByAgentId").Str == "" {
			return nil, err
		}
		return slices.Concat([]byte(`{"variables":`), params, []byte("}")), nil
	}
	// Payloads can be large, and the row is nearly always among the first.
	for _, limit := range []int{5, maxRoutineRuns} {
		triggers, err := task.List(ctx, url.Values{"limit": {strconv.Itoa(limit)}}, "routines", row.Get("originId").Str, "runs")
		if err != nil {
			return nil, err
		}
		for _, trigger := range triggers.ForEach {
			// The last row of a list that was too large to read is cut off.
			if trigger.Get("id").Str == row.Get("originRunId").Str && gjson.Valid(trigger.Raw) {
				return json.RawMessage(trigger.Get("triggerPayload").Raw), nil
			}
		}
	}
	return nil, errTriggerGone
}
