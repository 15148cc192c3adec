package structured

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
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
	// Warnings are about values that were changed, and Dropped about those that were left out.
	Warnings, Dropped []string
	// Invalid names a field that is plainly meant and cannot be honoured, and says why.
	Invalid string
}

// Source is where a command left its result.
type Source int

// The sources.
const (
	File Source = iota
	Printed
)

// Parse reads a result object. Its error completes "The result ...".
func Parse(document []byte, source Source, masker *mask.Masker) (*Report, error) {
	document, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), document) // What is not text is not JSON either.
	document, hadNonFinite := withoutNonFinite(document)
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	var value any
	switch err := decoder.Decode(&value); {
	case errors.Is(err, io.EOF):
		return nil, errors.New("is empty")
	case err != nil:
		line, column := fault.Position(document, err)
		return nil, fmt.Errorf("is not valid JSON at line %d, column %d (%w)", line, column, err)
	}
	fields, isObject := value.(map[string]any)
	if !isObject || decoder.More() {
		return nil, errors.New("does not hold exactly one JSON object")
	}
	r := reader{masker: masker, source: source}
	if hadNonFinite {
		r.Warnings = append(r.Warnings, "The command's result has NaN or Infinity, which JSON lacks. Each counts as null.")
	}
	r.read(fields)
	r.checkTask()
	return &r.Report, nil
}

// Salvage returns the members that are whole at the start of a torn result, or nil. They may hold its cost.
func Salvage(document []byte, masker *mask.Masker) *Report {
	decoder := json.NewDecoder(bytes.NewReader(document))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return nil
	}
	var end int64
	for decoder.More() {
		// A number at the very end may have lost digits.
		if _, err := decoder.Token(); err != nil || decoder.Decode(new(json.RawMessage)) != nil || decoder.InputOffset() == int64(len(document)) {
			break
		}
		end = decoder.InputOffset()
	}
	report, _ := Parse(append(document[:end:end], '}'), File, masker)
	return report
}

type reader struct {
	Report
	source Source
	masker *mask.Masker
}

func (r *reader) read(fields map[string]any) {
	result := &r.Result
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		value := fields[key]
		if value == nil || r.isOwnKey(key, value) {
			continue
		}
		switch key {
		case "summary":
			result.Summary = r.prose(key, value)
		case "errorMessage":
			result.ErrorMessage = r.errorMessage(value)
		case "exitCode":
			result.ExitCode = r.exitCode(value)
		case "signal":
			result.Signal = shared.Signal(r.name(key, value))
		case "timedOut":
			result.TimedOut = r.flag(key, value)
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
			result.BillingType = r.choice(key, value, config.BillingTypes...)
		case "sessionId":
			result.SessionID = r.identifier(key, value, r.masker.Declared())
		case "sessionDisplayId":
			result.SessionDisplayID = r.name(key, value)
		case "sessionParams":
			result.SessionParams = r.session(key, value)
		case "clearSession":
			result.ClearSession = r.flag(key, value)
		case "question":
			result.Question = r.question(value)
		case "subtasks":
			result.Subtasks = r.subtasks(value)
		case "onSubtaskFailure":
			result.OnSubtaskFailure = shared.OnFailure(strings.ToLower(strings.TrimSpace(r.masker.Text(fmt.Sprint(value)))))
		case "taskStatus":
			result.TaskStatus = r.status(value)
		case "attachments":
			r.Attachments = r.paths(value)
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
