// Package structured reads the result that a command reports as JSON. The command is not trusted: every step here
// takes time in proportion to its input, and every field is checked.
package structured

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"
)

// SearchBytes is how much of the end of stdout is searched for a result.
const SearchBytes = 1 << 20

// maxNesting bounds how often a byte is validated, when objects that start lines enclose one another.
const maxNesting = 16

// markers are the keys that tell a result from other JSON.
var markers = []string{"summary", "usage", "costUsd", "resultJson", "errorMessage", "exitCode", "sessionParams", "sessionId"}

// candidate is a balanced pair of braces whose first one starts a line.
type candidate struct {
	start, end int
	// nesting counts the levels of candidates inside it.
	nesting int
}

// Find returns the last result object in stdout, or nil. If cut, stdout begins in the middle of a line.
func Find(stdout []byte, cut bool) []byte {
	if !cut {
		stdout = bytes.TrimPrefix(stdout, []byte("\uFEFF"))
	}
	limit := len(stdout)
	for _, c := range slices.Backward(candidates(stdout, cut)) {
		object := stdout[c.start:c.end]
		if c.end > limit || c.nesting > maxNesting || !json.Valid(object) {
			continue
		}
		for key := range gjson.ParseBytes(object).ForEach {
			if slices.Contains(markers, key.Str) {
				return object
			}
		}
		limit = c.start // What lies inside another object is its data.
	}
	return nil
}

// candidates matches braces in one pass, and returns the pairs in the order in which they close. No JSON string spans
// lines, so a stray quote in a log line misleads it no further than that line's end.
func candidates(text []byte, cut bool) []candidate {
	type opened struct{ start, nesting, depth int }
	var found []candidate
	var open []opened
	depth, inString, atLineStart := 0, false, !cut
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '\n' || b == '\r':
			inString, atLineStart = false, true
			continue
		case inString && b == '\\' && i+1 < len(text) && text[i+1] != '\n' && text[i+1] != '\r':
			i++
		case b == '"':
			inString = !inString
		case b == '{' && !inString:
			if depth++; atLineStart {
				open = append(open, opened{start: i, depth: depth})
			}
		case b == '}' && !inString:
			if last := len(open) - 1; last >= 0 && open[last].depth == depth {
				found = append(found, candidate{open[last].start, i + 1, open[last].nesting})
				if last > 0 {
					open[last-1].nesting = max(open[last-1].nesting, open[last].nesting+1)
				}
				open = open[:last]
			}
			depth--
		}
		atLineStart = false
	}
	return found
}
