package task

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/runs"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	// exitTempFail is EX_TEMPFAIL of sysexits.h.
	exitTempFail    = 75
	familyTransient = "transient_upstream"
	maxCommentBytes = 20 << 10
)

// present leaves it to this package alone to steer Paperclip.
func (r *run) present(ctx context.Context, result shared.Result) Outcome {
	details := detailsOf(result.ResultJSON)
	for _, key := range details.dropSteering() {
		r.warn("Dropped resultJson.%s from the result: Paperclip would take it for an instruction.", key)
	}
	if slices.Contains(steeringCodes, result.ErrorCode) {
		r.warn("Replaced the error code %s: Paperclip would take it for an instruction.", result.ErrorCode)
		result.ErrorCode = shared.CodeReportedFailure
	}
	out := r.withRetry(result)
	// Paperclip itself stores neither.
	for key, value := range map[string]json.RawMessage{"errorMeta": result.ErrorMeta, "question": result.Question} {
		if json.Valid(value) {
			details[key] = value
		}
	}
	if _, own := details["finalResponse"]; !own && r.wake.taskID != "" && (result.ErrorCode != shared.CodeCancelled || ctx.Err() == nil) {
		details.set("finalResponse", object{"final": true, "text": commentOn(result)})
	}
	details.addWarnings(r.warnings)
	out.ResultJSON, _ = json.Marshal(details) // Its members are valid JSON.
	return out
}

func (r *run) withRetry(result shared.Result) Outcome {
	failed := result.ErrorCode != "" && result.ErrorCode != shared.CodeCancelled
	isStopped := result.ErrorCode == shared.CodeCancelled && strings.Contains(result.ErrorMessage, runs.ErrStopped.Error())
	asksForRetry := result.ExitCode != nil && *result.ExitCode == exitTempFail
	switch {
	case result.NotStarted || !failed:
		return Outcome{Result: result, Repeatable: result.NotStarted && !isStopped}
	case !r.settings.safeToRepeat && (asksForRetry || result.ErrorFamily != ""):
		r.warn(`This failure is not retried. If a second attempt does no harm, set "safeToRepeat": true.`)
	case asksForRetry:
		result.ErrorFamily = cmp.Or(result.ErrorFamily, familyTransient)
	}
	return Outcome{Result: result, Repeatable: r.settings.safeToRepeat}
}

// commentOn is what the task is told. Left to itself, Paperclip drops a summary that opens like narration, says nothing
// of a failure's cause, and runs a job again that said nothing.
func commentOn(result shared.Result) string {
	text := strings.TrimSpace(result.Summary)
	if !strings.Contains(text, result.ErrorMessage) {
		text = strings.TrimSpace(result.ErrorMessage + "\n\n" + text)
	}
	return cmp.Or(strings.ToValidUTF8(text[:min(len(text), maxCommentBytes)], ""), "The run succeeded, with no summary.")
}
