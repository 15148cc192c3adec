package structured

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/redact"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Report is what a command said about its run, checked and masked.
type Report struct {
	// Result holds the reported fields. Its ExitCode, Signal, TimedOut and ErrorMessage are claims, not observations.
	Result shared.Result
	// Details is the reported resultJson.
	Details map[string]any
	// Warnings name the fields that were dropped.
	Warnings []string
}

// Parse reads a result object.
func Parse(document []byte, masker *redact.Masker) (*Report, error) {
	decoder := json.NewDecoder(transform.NewReader(bytes.NewReader(document), unicode.BOMOverride(transform.Nop)))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("is not valid JSON (%w)", err)
	}
	fields, isObject := value.(map[string]any)
	if !isObject || decoder.More() {
		return nil, errors.New("does not hold exactly one JSON object")
	}
	r := reader{masker: masker}
	r.read(fields)
	return &r.Report, nil
}

type reader struct {
	Report
	masker *redact.Masker
}

func (r *reader) read(fields map[string]any) {
	result := &r.Result
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		switch value := fields[key]; key {
		case "summary":
			result.Summary = r.text(key, value)
		case "errorMessage":
			result.ErrorMessage = strings.TrimSpace(r.text(key, value))
		case "exitCode":
			if code, ok := r.whole(key, value, math.MinInt32); ok {
				result.ExitCode = new(int(code))
			}
		case "signal":
			result.Signal = shared.Signal(r.name(key, value))
		case "timedOut":
			result.TimedOut = typed[bool](r, key, value, "true or false")
		case "errorFamily":
			result.ErrorFamily = r.choice(key, value, "transient_upstream", "provider_quota", "model_refusal",
				"refresh_token_reused", "refresh_token_expired", "refresh_token_invalidated")
		case "errorMeta":
			result.ErrorMeta = encode(r.object(key, value))
		case "retryNotBefore":
			result.RetryNotBefore = r.instant(key, value)
		case "usage":
			result.Usage = r.usage(value)
		case "usageBasis":
			result.UsageBasis = r.choice(key, value, "per_run", "session_cumulative")
		case "costUsd":
			result.CostUSD = r.cost(key, value)
		case "cacheAdjustedCostUsd":
			result.CacheAdjustedCostUSD = r.cost(key, value)
		case "provider":
			result.Provider = r.name(key, value)
		case "biller":
			result.Biller = r.name(key, value)
		case "model":
			result.Model = r.name(key, value)
		case "billingType":
			result.BillingType = r.choice(key, value, "api", "subscription", "metered_api", "subscription_included",
				"subscription_overage", "credits", "fixed", "unknown")
		case "sessionId":
			result.SessionID = r.name(key, value)
		case "sessionDisplayId":
			result.SessionDisplayID = r.name(key, value)
		case "sessionParams":
			result.SessionParams = encode(r.object(key, value))
		case "clearSession":
			result.ClearSession = typed[bool](r, key, value, "true or false")
		case "question":
			result.Question = encode(r.object(key, value))
		case "resultJson":
			r.Details = r.details(value)
		case "executionRecovery", "executionCancellation", "nativeFinalization", "runtimeServices":
			r.drop(key, "only the adapter may set it")
		}
	}
	// Without a basis, Paperclip counts a repeated run as 0 tokens.
	if result.Usage != nil && result.UsageBasis == "" {
		result.UsageBasis = "per_run"
	}
}

func (r *reader) usage(value any) *shared.Usage {
	counts := typed[map[string]any](r, "usage", value, "an object")
	if counts == nil {
		return nil
	}
	input, hasInput := r.whole("usage.inputTokens", counts["inputTokens"], 0)
	output, hasOutput := r.whole("usage.outputTokens", counts["outputTokens"], 0)
	cached, hasCached := r.whole("usage.cachedInputTokens", counts["cachedInputTokens"], 0)
	if !hasInput && !hasOutput && !hasCached {
		r.drop("usage", "it has no valid inputTokens, outputTokens or cachedInputTokens")
		return nil
	}
	return &shared.Usage{InputTokens: input, OutputTokens: output, CachedInputTokens: cached}
}

// hostKeys of resultJson are read by Paperclip as instructions about cancelling, retrying and recovering a run.
var hostKeys = []string{
	"executionCancellation", "executionRecovery", "startupCancellation", "nativeCancellation", "conversationContinuation",
	"conversationReset", "configurationIncomplete", "workspaceValidation", "queuedCommentInterruptQueueId",
	"recoveredExecutionFailure", "unmanagedBackgroundTask", "nativeResult", "finalizationPhase", "finalizationReasonCode",
}

func (r *reader) details(value any) map[string]any {
	details := r.object("resultJson", value)
	for key := range details {
		// A host strips NUL, which must not turn a harmless key into one of these.
		if name := strings.ReplaceAll(key, "\x00", ""); slices.Contains(hostKeys, name) {
			r.drop("resultJson."+name, "only the adapter may set it")
			delete(details, key)
		}
	}
	return details
}
