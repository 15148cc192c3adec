package task

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/rules"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/task/store"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// toLateResult is for a run whose delivery goes on through the API, by this host or the next. Paperclip gets none of
// its cost.
func (w *wake) toLateResult(ctx context.Context, run *store.RunRecord) Result {
	result := *run.Result
	result.Usage, result.CostUSD, result.CacheAdjustedCostUSD = nil, nil, nil
	if result.ErrorCode == "" {
		result.ErrorCode = shared.CodeDeliveryFailed
		result.ErrorMessage = "The run succeeded, but its delivery was interrupted. It goes on after the restart."
	}
	out := w.toPaperclipResult(ctx, &store.RunRecord{Result: &result, Late: true})
	out.Outlived = run.Survives && w.watched.Err() != nil
	return out
}

// toUndeliveredResult is for a success whose token has expired. Paperclip gets its cost and its session now.
func (w *wake) toUndeliveredResult(ctx context.Context, run *store.RunRecord) Result {
	result := *run.Result
	result.Subtasks, result.Question, result.LeftOut = nil, nil, nil
	result.Summary = "The job succeeded, but this run's token has expired. The task's next run delivers the result, and runs nothing."
	return w.toPaperclipResult(ctx, &store.RunRecord{TaskID: run.TaskID, Result: &result})
}

// toPaperclipResult makes the result that Paperclip records. It leaves it to this package alone to steer Paperclip.
func (w *wake) toPaperclipResult(ctx context.Context, run *store.RunRecord) Result {
	planned := rules.PlanFor(run)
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
	delete(details, delegatedKey)
	if len(out.Subtasks) > 0 && out.ErrorCode == "" && len(planned.TaskState.Subtasks) > 0 {
		details.set(delegatedKey, delegation{len(out.Subtasks), out.OnSubtaskFailure})
	}
	// The command's own final response may not hide what went wrong.
	_, hasOwn := details["finalResponse"]
	hasOwn = hasOwn && out.ErrorCode == "" && len(out.LeftOut) == 0
	if !hasOwn && run.TaskID != "" && (out.ErrorCode != shared.CodeCancelled || ctx.Err() == nil) {
		details.set("finalResponse", map[string]any{"final": true, "text": planned.Comment})
	}
	details.addWarnings(w.warnings)
	out.ResultJSON, _ = json.Marshal(details) // Its members are valid JSON.
	return out
}

// withRetry speaks Paperclip's language: it retries a repeatable failure that has a family, and holds any that is not
// repeatable.
func (w *wake) withRetry(run *store.RunRecord, retries bool) Result {
	out := Result{Result: *run.Result}
	family := rules.AsksForRetry(out.Result)
	failed := out.ErrorCode != "" && out.ErrorCode != shared.CodeCancelled
	out.Repeatable = out.NotStarted || failed && (run.SafeToRepeat || run.Skip != nil)
	switch {
	case retries:
		out.ErrorFamily = cmp.Or(family, "transient_upstream")
	case run.Skip != nil:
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
	// For a hold, Paperclip would block a task that a person has put in the backlog. Only a person brings it back from
	// there.
	if run.View != nil && run.View.Moved && run.View.Status == client.Backlog && failed {
		out.Repeatable, out.ErrorFamily = true, ""
	}
	return out
}

// steeringKeys of resultJson are those that Paperclip's source reads as instructions about retrying, cancelling,
// recovering, continuing or presenting a run. Only the server, and this package, may set them.
var steeringKeys = []string{
	"stopReason", "goalRolloverRequired", "conversationContinuation", "conversationReset", "nextAction", "errorFamily",
	"retryNotBefore", "transientRetryNotBefore", "providerQuotaRetryNotBefore", "executionRecovery",
	"recoveredExecutionFailure", "configurationIncomplete", "workspaceValidation", "unmanagedBackgroundTask",
	"sourceResolvedWatchdogFold", "hotRestart", "executionCancellation", "startupCancellation", "nativeCancellation",
	"startupPreparationSettledAt", "cancelledByActorType", "queuedCommentInterruptQueueId",
	"queuedSteeringAcknowledgements", "nativeResult", "acceptedResult", "semanticResult", "semanticToolReceipts",
	"apiToolReceipts", "prpRunTerminalState", "finalizationPhase", "finalizationReasonCode", "presentationDecision",
	"externalChatContinuation", "externalChatReviewPresentation", "nativeCommittedChatResponse",
}

// steeringCodes are the error codes on which Paperclip runs a failed job again, or holds it for another reason.
var steeringCodes = []shared.ErrorCode{
	"max_turns_exhausted", "turn_limit_exhausted", "provider_quota", "codex_transient_upstream",
	"claude_transient_upstream", "codex_harness_crash", "adapter_failed", "setup_failed", "process_lost",
	"ai_connection_busy", "workspace_busy", "workspace_git_scan_timeout", "workspace_git_scan_saturated",
}

// details are the members of a resultJson.
type details map[string]json.RawMessage

// detailsOf takes anything that a plugin may have put there.
func detailsOf(resultJSON json.RawMessage) details {
	found := details{}
	if gjson.ParseBytes(resultJSON).IsObject() {
		_ = json.Unmarshal(resultJSON, &found)
	}
	return found
}

func (d details) set(key string, value any) {
	d[key], _ = json.Marshal(value) // Callers pass plain values.
}

// addWarnings keeps those that the adapter listed.
func (d details) addWarnings(warnings []string) {
	if len(warnings) > 0 {
		var all []string
		_ = json.Unmarshal(d["adapterWarnings"], &all)
		d.set("adapterWarnings", append(all, warnings...))
	}
}

// dropSteering removes the keys that would steer Paperclip, and names them.
func (d details) dropSteering() (dropped []string) {
	for key := range d {
		if slices.Contains(steeringKeys, key) {
			dropped = append(dropped, key)
			delete(d, key)
		}
	}
	slices.Sort(dropped)
	return dropped
}
