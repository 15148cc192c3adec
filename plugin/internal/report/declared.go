package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/scan"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// declaration is what a command said about its run, checked and masked.
type declaration struct {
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

// source is where a command left its result.
type source int

// The sources.
const (
	fromFile source = iota
	fromStdout
)

// parseDeclaration reads a result object. Its error completes "The result ...".
func parseDeclaration(document []byte, source source, masker *mask.Masker) (*declaration, error) {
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
	return &r.declaration, nil
}

// salvageDeclaration returns the members that are whole at the start of a torn result, or nil. They may hold its cost.
func salvageDeclaration(document []byte, masker *mask.Masker) *declaration {
	decoder := json.NewDecoder(bytes.NewReader(document))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return nil
	}
	var end int64
	for decoder.More() {
		// A number at the very end may have lost digits.
		if _, err := decoder.Token(); err != nil || decoder.Decode(new(json.RawMessage)) != nil ||
			decoder.InputOffset() == int64(len(document)) {
			break
		}
		end = decoder.InputOffset()
	}
	report, _ := parseDeclaration(append(document[:end:end], '}'), fromFile, masker)
	return report
}

type reader struct {
	declaration
	source source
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
			result.BillingType = r.choice(key, value, spec.BillingTypes...)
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
		r.Warnings = append(r.Warnings,
			"sessionParams held a secret, which is masked, so the next run gets *** in its place.")
	}
	return masked
}

const (
	// maxCostUSD is what Paperclip can keep: cents in 32 bits.
	maxCostUSD = math.MaxInt32 / 100
	// JavaScript and Postgres both run out of stack on deep JSON.
	maxDepth     = 64
	maxNameBytes = 1024
)

func (r *reader) drop(key, why string) {
	const most = 50
	if sentence := fmt.Sprintf("Dropped %s from the command's result: %s.", key, why); len(r.Dropped) < most &&
		!slices.Contains(r.Dropped, sentence) {
		r.Dropped = append(r.Dropped, sentence)
	}
}

func (r *reader) refuse(format string, args ...any) {
	r.Invalid = cmp.Or(r.Invalid, fmt.Sprintf(format, args...))
}

// typed returns the value if it is a T. Null counts as absent.
func typed[T any](r *reader, key string, value any, wanted string) T {
	result, ok := value.(T)
	if !ok && value != nil {
		r.drop(key, "it must be "+wanted)
	}
	return result
}

// prose is text for a person, who reads it outside a terminal.
func (r *reader) prose(key string, value any) string {
	masked := r.masker.Text(typed[string](r, key, value, "a string"))
	return r.masker.Text(scan.PlainText(masked)) // Removing control sequences can join the halves of a secret.
}

func (r *reader) name(key string, value any) string { return r.identifier(key, value, r.masker) }

func (r *reader) identifier(key string, value any, masker *mask.Masker) string {
	text := masker.Text(typed[string](r, key, value, "a string"))
	if len(text) > maxNameBytes {
		r.drop(key, fmt.Sprintf("it must be at most %d bytes", maxNameBytes))
		return ""
	}
	return text
}

func (r *reader) choice(key string, value any, choices ...string) string {
	text := typed[string](r, key, value, "a string")
	if text != "" && !slices.Contains(choices, text) {
		r.drop(key, "it must be one of "+strings.Join(choices, ", "))
		return ""
	}
	return text
}

func (r *reader) instant(key string, value any) string {
	text := typed[string](r, key, value, "a string")
	if _, err := time.Parse(time.RFC3339, text); text != "" && err != nil {
		r.drop(key, "it must be a time such as 2030-01-31T09:00:00Z")
		return ""
	}
	return text
}

func (r *reader) number(key string, value any, wanted string, valid func(float64) bool) (float64, bool) {
	if text, isText := value.(string); isText && text != "" { // A shell script quotes everything.
		value = json.Number(strings.TrimSpace(text))
	}
	number := typed[json.Number](r, key, value, wanted)
	parsed, err := number.Float64()
	ok := err == nil && valid(parsed)
	if !ok && number != "" {
		r.drop(key, "it must be "+wanted)
	}
	return parsed, ok
}

func (r *reader) whole(key string, value any, least int) (int32, bool) {
	n, ok := r.number(key, value, fmt.Sprintf("a whole number from %d to %d", least, math.MaxInt32), func(n float64) bool {
		return n == math.Trunc(n) && n >= float64(least) && n <= math.MaxInt32
	})
	if !ok {
		return 0, false
	}
	return int32(n), true
}

func (r *reader) cost(key string, value any) *float64 {
	cost, ok := r.number(key, value, fmt.Sprintf("a number from 0 to %d", maxCostUSD), func(n float64) bool {
		return n >= 0 && n <= maxCostUSD
	})
	if !ok {
		return nil
	}
	return &cost
}

// object returns its JSON, not yet masked.
func (r *reader) object(key string, value any) json.RawMessage {
	object := typed[map[string]any](r, key, value, "an object")
	if object == nil {
		return nil
	}
	if depth(object) > maxDepth {
		r.drop(key, fmt.Sprintf("it is nested more than %d levels deep", maxDepth))
		return nil
	}
	encoded, _ := json.Marshal(object) // It was decoded from JSON.
	return encoded
}

func depth(value any) int {
	deepest := 0
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			deepest = max(deepest, depth(item))
		}
	case map[string]any:
		for _, item := range v {
			deepest = max(deepest, depth(item))
		}
	default:
		return 0
	}
	return deepest + 1
}

// tokenNames are our names for the counts, then OpenAI's and Anthropic's.
var tokenNames = struct{ input, output, cached []string }{
	input:  []string{"inputTokens", "input_tokens", "prompt_tokens"},
	output: []string{"outputTokens", "output_tokens", "completion_tokens"},
	cached: []string{
		"cachedInputTokens", "cached_input_tokens", "cache_read_input_tokens", "prompt_tokens_details.cached_tokens",
		"input_tokens_details.cached_tokens",
	},
}

func hasTokenCounts(usage gjson.Result) bool {
	return hasAny(usage, slices.Concat(tokenNames.input, tokenNames.output, tokenNames.cached)...)
}

func (r *reader) usage(value any) *shared.Usage {
	counts := typed[map[string]any](r, "usage", value, "an object")
	if counts == nil {
		return nil
	}
	found := false
	count := func(names ...string) int32 {
		for _, name := range names {
			holder, key := counts, name
			if outer, inner, isNested := strings.Cut(name, "."); isNested {
				holder, _ = counts[outer].(map[string]any)
				key = inner
			}
			if n, valid := r.whole("usage."+name, holder[key], 0); valid {
				found = true
				return n
			}
		}
		return 0
	}
	// Anthropic counts apart the input that it wrote to its cache. OpenAI's input has the cached tokens in it.
	input := int64(count(tokenNames.input...)) + int64(count("cache_creation_input_tokens"))
	if counts["inputTokens"] == nil {
		input -= int64(
			count("cached_input_tokens", "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"))
	}
	usage := &shared.Usage{
		InputTokens:       int32(min(max(input, 0), math.MaxInt32)),
		OutputTokens:      count(tokenNames.output...),
		CachedInputTokens: count(tokenNames.cached...),
	}
	if !found {
		r.drop("usage", "it has no valid inputTokens, outputTokens or cachedInputTokens")
		return nil
	}
	return usage
}
