package structured

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// The fields with which a command says that it failed. A failure in an unexpected form must not pass for a success.

func (r *reader) errorMessage(value any) string {
	text, isText := value.(string)
	if !isText {
		text = string(r.masked(value))
		if slices.Contains([]string{"false", "[]", "{}"}, text) {
			return ""
		}
	}
	return strings.TrimSpace(r.prose("errorMessage", text))
}

func (r *reader) exitCode(value any) *int {
	code, err := strconv.ParseFloat(strings.TrimSpace(fmt.Sprint(value)), 64)
	if err == nil && code == math.Trunc(code) && code >= math.MinInt32 && code <= math.MaxInt32 {
		return new(int(code))
	}
	if _, isNumber := value.(json.Number); isNumber || err == nil || r.source == File && value != "" {
		r.refuse("exitCode must be a whole number from %d to %d", math.MinInt32, math.MaxInt32)
	} else {
		r.drop("exitCode", "it must be a whole number")
	}
	return nil
}

func (r *reader) flag(key string, value any) bool {
	if text, isText := value.(string); isText {
		if on, err := strconv.ParseBool(text); err == nil {
			return on
		}
	}
	return typed[bool](r, key, value, "true or false")
}
