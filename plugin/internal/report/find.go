package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/scan"
)

// This file finds the result that a command reports as JSON. The command is not trusted: every step here
// takes time in proportion to its input, and every field is checked.

// maxPrintedBytes is the most that a result may hold.
const maxPrintedBytes = 1 << 20

// agentEvents is what knows the events of an agent CLI, which are never a result.
type agentEvents interface {
	IsActive() bool
	Claims(object gjson.Result) bool
}

// finder picks the command's own result from the objects of its stdout.
type finder struct {
	Agent agentEvents

	// best is the last of the most likely kind of object.
	best     []byte
	kind     kind
	tooLarge bool
	found    found
}

// kind is how likely an object is to be a result. A later one displaces an earlier one, unless it is less likely.
type kind int

const (
	otherJSON kind = iota
	// usageOnly has token counts, as many an API's reply has.
	usageOnly
	// wrongTypes has keys of a result, and none with a value of the right type, as a tool's report may.
	wrongTypes
	rightTypes
)

// found is what stdout has said about the run.
type found struct {
	// Document is nil if there is no result, or it is too large.
	Document []byte
	TooLarge bool
	// Problem completes "It ...", about a later object that was meant as a result and cannot be taken as one.
	Problem string
	// IsFatal is true when that object ends the output, and would have failed or steered the task.
	IsFatal bool
}

// keyParts are parts of the keys that make a result. Searching for them spares most JSON logs any parsing.
var keyParts = bytes.Fields([]byte("ummary Usd Json orMessage xitCode ssion usage question chments btasks kStatus"))

// Take takes the next object.
func (f *finder) Take(o scan.Object) {
	hasPart := func(part []byte) bool { return bytes.Contains(o.Text, part) }
	if o.IsElement || o.Place != scan.StartsLine && !o.IsLast || !slices.ContainsFunc(keyParts, hasPart) {
		return
	}
	finite, _ := withoutNonFinite(o.Text)
	if o.IsBroken && !o.IsOutline || !json.Valid(finite) {
		f.takeBroken(o)
		return
	}
	object := gjson.ParseBytes(finite)
	kind := kindOf(object)
	if kind == otherJSON || f.Agent.Claims(object) || isLogRecord(object) {
		return
	}
	tooLarge := o.IsOutline || len(o.Text) > maxPrintedBytes
	switch {
	case o.Place != scan.StartsLine && steers(object):
		f.found = found{Problem: "does not start its line; print it on a line of its own", IsFatal: true}
	case o.Place != scan.StartsLine && kind == rightTypes:
		f.found = found{Problem: "does not start its line; print it on a line of its own"}
	case o.Place != scan.StartsLine, kind < f.kind:
	case tooLarge && (kind == rightTypes || steers(object)):
		f.best, f.kind, f.tooLarge, f.found = nil, kind, true, found{}
	case !tooLarge:
		f.best, f.kind, f.tooLarge = append(f.best[:0], o.Text...), kind, false
		if kind != usageOnly {
			f.found = found{}
		}
	}
}

func (f *finder) takeBroken(o scan.Object) {
	isEvent := f.Agent.IsActive() && bytes.HasPrefix(o.Text, []byte(`{"type":`))
	if o.Place != scan.StartsLine || isEvent || !isMeantAsResult(o.Text) {
		return
	}
	finite, _ := withoutNonFinite(o.Text)
	err := json.Unmarshal(finite, new(json.RawMessage))
	line, column := fault.Position(finite, err)
	f.found = found{
		Problem: fmt.Sprintf("is not valid JSON at line %d, column %d (%v)", o.LinesBefore()+line, column, err),
		IsFatal: o.IsLast && brokenPatterns().task.Match(o.Text),
	}
}

// Found is for when the stream has ended.
func (f *finder) Found() found {
	found := f.found
	if f.kind != usageOnly || !f.Agent.IsActive() {
		found.Document, found.TooLarge = f.best, f.tooLarge
	}
	return found
}

// isResultKey reports whether a member with that key can make an object a result, or a failure.
func isResultKey(key string) bool {
	_, isMarker := markers[key]
	return isMarker ||
		slices.Contains([]string{"usage", "question", "attachments", "subtasks", "taskStatus", "signal", "timedOut"}, key)
}

// markers are the keys that tell a result from other JSON, each with a test of its value's type.
var markers = map[string]func(gjson.Result) bool{
	"summary": isString, "errorMessage": isString, "sessionId": isString, "costUsd": isNumber, "exitCode": isNumber,
	"resultJson": gjson.Result.IsObject, "sessionParams": gjson.Result.IsObject,
}

func isString(value gjson.Result) bool { return value.Type == gjson.String }

// isNumber takes one in quotes too, as a shell script prints it.
func isNumber(value gjson.Result) bool {
	_, err := strconv.ParseFloat(strings.TrimSpace(value.Str), 64)
	return value.Type == gjson.Number || err == nil
}

func kindOf(object gjson.Result) (found kind) {
	for key, value := range object.ForEach {
		switch hasType, isMarker := markers[key.Str]; {
		case isMarker && hasType(value), isTaskMarker(key.Str, value):
			return rightTypes
		case key.Str == "usage" && hasAny(value, "inputTokens", "outputTokens", "cachedInputTokens"):
			return rightTypes
		case isMarker:
			found = wrongTypes
		case key.Str == "usage" && hasTokenCounts(value):
			found = max(found, usageOnly)
		}
	}
	return found
}

// steers reports whether a result would fail its run, or decide what becomes of the task.
func steers(object gjson.Result) bool {
	for key, value := range object.ForEach {
		switch key.Str {
		case "errorMessage":
			if !slices.Contains([]string{"", "false", "[]", "{}"}, strings.TrimSpace(value.String())) {
				return true
			}
		case "exitCode", "timedOut":
			if value.Bool() || value.Int() != 0 {
				return true
			}
		case "signal", "question", "subtasks", "taskStatus":
			if key.Str == "signal" && value.Str != "" || isTaskMarker(key.Str, value) {
				return true
			}
		}
	}
	return false
}

func hasAny(object gjson.Result, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return object.Get(path).Exists() })
}

var brokenPatterns = sync.OnceValue(func() (p struct{ marker, task, log *regexp.Regexp }) {
	const keyStart, keyEnd = `[{,]\s*["'“]?`, `["'”]?\s*:`
	p.marker = regexp.MustCompile(
		keyStart + `(summary|costUsd|resultJson|errorMessage|exitCode|sessionParams|taskStatus|subtasks)` + keyEnd)
	p.task = regexp.MustCompile(keyStart + `(taskStatus` + keyEnd + `\s*["'“]|(subtasks|question)` + keyEnd + `[\s[]*\{)`)
	p.log = regexp.MustCompile(keyStart + `@?(level|levelname|severity|msg)` + keyEnd)
	return p
})

// isMeantAsResult also knows a dictionary as Python and Node print it.
func isMeantAsResult(text []byte) bool {
	return bytes.IndexByte(text, ':') >= 0 && brokenPatterns().marker.Match(text) && !brokenPatterns().log.Match(text)
}

var nonFinite = []string{"NaN", "Infinity", "-Infinity"}

// withoutNonFinite replaces by null the numbers that Python writes and JSON lacks, and reports whether there were any.
func withoutNonFinite(document []byte) (_ []byte, replaced bool) {
	if !bytes.Contains(document, []byte("NaN")) && !bytes.Contains(document, []byte("Infinity")) {
		return document, false
	}
	out, inString := make([]byte, 0, len(document)), false
	for rest := document; len(rest) > 0; {
		length := 1
		if rest[0] == '"' {
			inString = !inString
		} else if inString && rest[0] == '\\' {
			length = min(2, len(rest))
		} else if word := slices.IndexFunc(nonFinite, func(word string) bool { return !inString && bytes.HasPrefix(rest, []byte(word)) }); word >= 0 {
			out, rest, replaced = append(out, "null"...), rest[len(nonFinite[word]):], true
			continue
		}
		out, rest = append(out, rest[:length]...), rest[length:]
	}
	return out, replaced
}

// The keys are in lower case, without "@", "_" and ".".
var (
	levelKeys = []string{
		"level", "levelname", "levelno", "loglevel", "lvl", "l", "severity", "severitytext", "levelvalue",
	}
	messageKeys = []string{"msg", "message", "m", "mt", "event", "shortmessage", "messagetemplate", "body"}
	timeKeys    = []string{
		"time", "timestamp", "ts", "t", "asctime", "datetime", "date", "timemillis", "instant", "timeunixnano",
	}
	levelNames = []string{
		"trace", "silly", "verbose", "debug", "fine", "finer", "finest", "config", "default", "http", "log", "info",
		"information", "informational", "notice", "success", "warn", "warning", "err", "error", "exception", "severe", "crit",
		"critical", "alert", "emerg", "emergency", "fatal", "panic", "dpanic", "trc", "dbg", "inf", "wrn", "ftl",
	}
	keyPunctuation = strings.NewReplacer("@", "", "_", "", ".", "")
)

// isLogRecord recognises an object that has a level, or a message beside a time.
func isLogRecord(object gjson.Result) bool {
	var hasLevelKey, hasMessage, hasTime bool
	for name, value := range object.ForEach {
		key := keyPunctuation.Replace(strings.ToLower(name.Str))
		if key == "log" && value.Get("level").Exists() {
			key, value = "level", value.Get("level")
		}
		if slices.Contains(levelKeys, key) {
			// A script's own "level" or "severity", such as "high", does not make its result a log record.
			if value.Type == gjson.Number && key != "l" ||
				slices.Contains(levelNames, strings.ToLower(strings.TrimSpace(value.Str))) {
				return true
			}
			hasLevelKey = true
		}
		hasMessage, hasTime = hasMessage || slices.Contains(messageKeys, key), hasTime || slices.Contains(timeKeys, key)
	}
	return hasMessage && (hasTime || hasLevelKey)
}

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
	if _, isNumber := value.(json.Number); isNumber || err == nil || r.source == fromFile && value != "" {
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
