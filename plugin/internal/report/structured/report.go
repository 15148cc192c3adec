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

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// Report is what a command said about its run, checked and masked.
type Report struct {
	// Result holds the reported fields. Its ExitCode, Signal, TimedOut and ErrorMessage are claims, not observations.
	Result shared.Result
	// Details is the reported resultJson.
	Details map[string]json.RawMessage
	// Attachments are paths and globs.
	Attachments []string
	// Warnings name the fields that were dropped.
	Warnings []string
}

// Parse reads a result object.
func Parse(document []byte, masker *mask.Masker) (*Report, error) {
	document, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), document) // What is not text is not JSON either.
	document, hadNonFinite := withoutNonFinite(document)
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		line, column := position(document, err)
		return nil, fmt.Errorf("is not valid JSON at line %d, column %d (%w)", line, column, err)
	}
	fields, isObject := value.(map[string]any)
	if !isObject || decoder.More() {
		return nil, errors.New("does not hold exactly one JSON object")
	}
	r := reader{masker: masker}
	if hadNonFinite {
		r.Warnings = append(r.Warnings, "The command's result has NaN or Infinity, which JSON lacks. Each counts as null.")
	}
	r.read(fields)
	return &r.Report, nil
}

type reader struct {
	Report
	masker *mask.Masker
}

func (r *reader) read(fields map[string]any) {
	result := &r.Result
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		switch value := fields[key]; key {
		case "summary":
			result.Summary = r.prose(key, value)
		case "errorMessage":
			result.ErrorMessage = strings.TrimSpace(r.prose(key, value))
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
			result.ErrorMeta = r.masker.JSON(r.object(key, value))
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
			result.SessionID = r.identifier(key, value, r.masker.Declared())
		case "sessionDisplayId":
			result.SessionDisplayID = r.name(key, value)
		case "sessionParams":
			result.SessionParams = r.session(key, value)
		case "clearSession":
			result.ClearSession = typed[bool](r, key, value, "true or false")
		case "question":
			result.Question = r.masker.JSON(r.object(key, value))
		case "subtasks":
			result.Subtasks = r.subtasks(key, value)
		case "taskStatus":
			result.TaskStatus = shared.TaskStatus(r.choice(key, value, taskStatuses...))
		case "attachments":
			r.Attachments = r.paths(key, value)
		case "resultJson":
			_ = json.Unmarshal(r.masker.JSON(r.object(key, value)), &r.Details)
		case "executionRecovery", "executionCancellation", "nativeFinalization", "runtimeServices":
			r.drop(key, "only the adapter may set it")
		}
	}
	// Without a basis, Paperclip counts a repeated run as 0 tokens.
	if result.Usage != nil && result.UsageBasis == "" {
		result.UsageBasis = "per_run"
	}
}

// session is data that the next run reads back, so no guess may change it.
func (r *reader) session(key string, value any) json.RawMessage {
	session := r.object(key, value)
	masked := r.masker.Declared().JSON(session)
	if !bytes.Equal(masked, session) {
		r.Warnings = append(r.Warnings, "sessionParams held a secret, which is masked, so the next run gets *** in its place.")
	}
	return masked
}
