// Package structured reads the result that a command reports as JSON. The command is not trusted: every step here
// takes time in proportion to its input, and every field is checked.
package structured

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/report/plaintext"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
)

// SearchBytes is how much of the end of stdout is searched for a result.
const SearchBytes = 1 << 20

// markers are the keys that tell a result from other JSON.
var markers = []string{"summary", "costUsd", "resultJson", "errorMessage", "exitCode", "sessionParams", "sessionId"}

// Stdout is the end of a command's output.
type Stdout struct {
	Data []byte
	// Cut is true when Data begins in the middle of the output, after LinesBefore line breaks.
	Cut         bool
	LinesBefore int
	// Claims recognises an agent's own events. It is nil if the output is no agent's.
	Claims func(gjson.Result) bool
}

// Broken is a line that was meant as a result, and is not JSON.
type Broken struct {
	// Problem completes "It ...". It is empty if there is no such line.
	Problem string
	// AsksOfTask is true when it is the last of the output, and has a field that acts on the task.
	AsksOfTask bool
}

// Text is the output without control sequences and a byte order mark.
func (s Stdout) Text() []byte {
	text := plaintext.WithoutSequences(s.Data)
	if !s.Cut {
		text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	}
	return text
}

// Find returns the command's own last result, or nil. It also returns a broken one that came later.
func Find(stdout Stdout) (document []byte, broken Broken) {
	text := stdout.Text()
	var usageOnly []byte
	for o := range objects(text, stdout.Cut) {
		if !o.valid {
			if broken.Problem == "" && isMeantAsResult(o.text) && (stdout.Claims == nil || !bytes.HasPrefix(o.text, []byte(`{"type":`))) {
				broken.Problem = explainBroken(text[:o.start], o.text, stdout.LinesBefore)
				broken.AsksOfTask = len(bytes.TrimSpace(text[o.start+len(o.text):])) == 0 && brokenPatterns().task.Match(o.text)
			}
			continue
		}
		finite, _ := withoutNonFinite(o.text)
		switch object := gjson.ParseBytes(finite); {
		case stdout.Claims != nil && stdout.Claims(object):
		case isResult(object) && !isLogRecord(object):
			return o.text, broken
		// Many an API's reply has such a usage, so by itself it displaces nothing.
		case usageOnly == nil && stdout.Claims == nil && hasTokenCounts(object.Get("usage")) && !isLogRecord(object):
			usageOnly = o.text
		}
	}
	return usageOnly, broken
}

func isResult(object gjson.Result) bool {
	for key, value := range object.ForEach {
		if slices.Contains(markers, key.Str) || isTaskMarker(key.Str, value) ||
			key.Str == "usage" && hasAny(value, "inputTokens", "outputTokens", "cachedInputTokens") {
			return true
		}
	}
	return false
}

func hasAny(object gjson.Result, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return object.Get(path).Exists() })
}

var brokenPatterns = sync.OnceValue(func() (p struct{ marker, task, log *regexp.Regexp }) {
	const keyStart, keyEnd = `[{,]\s*["'“]?`, `["'”]?\s*:`
	p.marker = regexp.MustCompile(keyStart + `(summary|costUsd|resultJson|errorMessage|exitCode|sessionParams|taskStatus|subtasks)` + keyEnd)
	p.task = regexp.MustCompile(keyStart + `(taskStatus` + keyEnd + `\s*["'“]|(subtasks|question)` + keyEnd + `[\s[]*\{)`)
	p.log = regexp.MustCompile(keyStart + `@?(level|levelname|severity|msg)` + keyEnd)
	return p
})

// isMeantAsResult also knows a dictionary as Python and Node print it.
func isMeantAsResult(text []byte) bool {
	return bytes.IndexByte(text, ':') >= 0 && brokenPatterns().marker.Match(text) && !brokenPatterns().log.Match(text)
}

func explainBroken(before, text []byte, linesBefore int) string {
	finite, _ := withoutNonFinite(text)
	err := json.Unmarshal(finite, new(json.RawMessage))
	line, column := fault.Position(finite, err)
	return fmt.Sprintf("is not valid JSON at line %d, column %d (%v)",
		linesBefore+bytes.Count(before, []byte("\n"))+line, column, err)
}
