package record

import (
	"encoding/json"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// What follows is for a run on a target, which has a record of its own there.

// Relay passes on an event, which is masked already. It keeps the end of the output, in case the run is lost.
func (r *Record) Relay(event shared.Event) {
	if len(event.Stdout)+len(event.Stderr) > 0 {
		r.pass(event.Stdout, event.Stderr)
	} else {
		r.send(event)
	}
}

// Lose is the result of a run that the target did not report on.
func (r *Record) Lose(problem *fault.Fault, isUnstarted bool) shared.Result {
	result := r.refusal(problem)
	result.NotStarted, result.ResultJSON = isUnstarted, r.details(nil, job.Outcome{Reason: job.Lost}, nil)
	return result
}

// Return completes the result of a run on the target.
func (r *Record) Return(result shared.Result, target string) shared.Result {
	var details map[string]json.RawMessage
	var warnings []string
	_ = json.Unmarshal(result.ResultJSON, &details) // A record made it.
	_ = json.Unmarshal(details["adapterWarnings"], &warnings)
	all := map[string]any{}
	for key, value := range details {
		all[key] = value
	}
	all["target"] = target
	if len(r.warnings) > 0 && !slices.Equal(warnings, r.warnings) {
		all["adapterWarnings"] = append(r.warnings, warnings...)
	}
	result.ResultJSON, _ = json.Marshal(all) // It holds only JSON values.
	result.LeftOut, result.AdapterVersion, result.ErrorMessage = append(r.leftOut, result.LeftOut...), r.version, r.forDisplay(result.ErrorMessage)
	return result
}
