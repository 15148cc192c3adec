package task

import (
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// steeringKeys of resultJson are those that Paperclip's source reads as instructions about retrying, cancelling,
// recovering, continuing or presenting a run. Only the server, and this package, may set them.
var steeringKeys = []string{
	"stopReason", "goalRolloverRequired", "conversationContinuation", "conversationReset", "nextAction",
	"errorFamily", "retryNotBefore", "transientRetryNotBefore", "providerQuotaRetryNotBefore",
	"executionRecovery", "recoveredExecutionFailure", "configurationIncomplete", "workspaceValidation", "unmanagedBackgroundTask",
	"sourceResolvedWatchdogFold", "hotRestart",
	"executionCancellation", "startupCancellation", "nativeCancellation", "startupPreparationSettledAt", "cancelledByActorType",
	"queuedCommentInterruptQueueId", "queuedSteeringAcknowledgements",
	"nativeResult", "acceptedResult", "semanticResult", "semanticToolReceipts", "apiToolReceipts", "prpRunTerminalState",
	"finalizationPhase", "finalizationReasonCode", "presentationDecision",
	"externalChatContinuation", "externalChatReviewPresentation", "nativeCommittedChatResponse",
}

// steeringCodes are the error codes on which Paperclip runs a failed job again, or holds it for another reason.
var steeringCodes = []shared.ErrorCode{
	"max_turns_exhausted", "turn_limit_exhausted", "provider_quota", "codex_transient_upstream", "claude_transient_upstream", "codex_harness_crash",
	"adapter_failed", "setup_failed", "process_lost", "ai_connection_busy", "workspace_busy", "workspace_git_scan_timeout", "workspace_git_scan_saturated",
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
