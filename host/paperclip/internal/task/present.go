package task

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/api"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/plan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/record"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// present makes the result that Paperclip records. It leaves it to this package alone to steer Paperclip.
func (w *wake) present(ctx context.Context, run *record.Run) Outcome {
	planned := plan.For(run)
	out := w.withRetry(run, planned.Retries)
	details := detailsOf(out.ResultJSON)
	for _, key := range details.dropSteering() {
		w.warn(fmt.Sprintf("Dropped resultJson.%s from the result: Paperclip would take it for an instruction.", key))
	}
	if slices.Contains(steeringCodes, out.ErrorCode) {
		w.warn(fmt.Sprintf("Replaced the error code %s: Paperclip would take it for an instruction.", out.ErrorCode))
		out.ErrorCode = shared.CodeReportedFailure
	}
	// Paperclip itself stores neither.
	for key, value := range map[string]json.RawMessage{"errorMeta": out.ErrorMeta, "question": out.Question} {
		if json.Valid(value) {
			details[key] = value
		}
	}
	// The command's own final response may not hide what went wrong.
	_, hasOwn := details["finalResponse"]
	hasOwn = hasOwn && out.ErrorCode == "" && len(out.LeftOut) == 0
	if !hasOwn && run.TaskID != "" && (out.ErrorCode != shared.CodeCancelled || ctx.Err() == nil) {
		details.set("finalResponse", api.Object{"final": true, "text": planned.Comment})
	}
	details.addWarnings(w.warnings)
	out.ResultJSON, _ = json.Marshal(details) // Its members are valid JSON.
	return out
}

// withRetry speaks Paperclip's language: it retries a repeatable failure that has a family, and holds any that is not repeatable.
func (w *wake) withRetry(run *record.Run, retries bool) Outcome {
	out := Outcome{Result: *run.Result}
	family := plan.AsksForRetry(out.Result)
	failed := out.ErrorCode != "" && out.ErrorCode != shared.CodeCancelled
	out.Repeatable = out.NotStarted || failed && (run.SafeToRepeat || run.Skip != nil)
	switch {
	case retries, run.Skip != nil:
		out.ErrorFamily = family
	case !out.Repeatable && family != "" && !run.Late:
		w.warn(`This failure is not retried. If a second attempt does no harm, set "safeToRepeat": true.`)
	case family != "":
		out.ErrorFamily = ""
	}
	// A reviewer cannot block its task. Paperclip's hold does.
	if run.View != nil && run.View.IsReviewer && !retries && run.Skip == nil {
		out.Repeatable = false
	}
	return out
}
