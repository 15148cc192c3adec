package structured

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/plaintext"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

const (
	// MaxCostUSD is what Paperclip can keep: cents in 32 bits.
	MaxCostUSD = math.MaxInt32 / 100
	// JavaScript and Postgres both run out of stack on deep JSON.
	maxDepth     = 64
	maxNameBytes = 1024
)

func (r *reader) drop(key, why string) {
	const most = 50
	if sentence := fmt.Sprintf("Dropped %s from the command's result: %s.", key, why); len(r.Dropped) < most && !slices.Contains(r.Dropped, sentence) {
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
	return r.masker.Text(plaintext.Of(masked)) // Removing control sequences can join the halves of a secret.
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
	cost, ok := r.number(key, value, fmt.Sprintf("a number from 0 to %d", MaxCostUSD), func(n float64) bool {
		return n >= 0 && n <= MaxCostUSD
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
