package structured

import (
	"bytes"
	"encoding/json"
	"iter"
	"slices"
)

// maxNesting bounds how often a byte is validated, when objects that start lines enclose one another.
const maxNesting = 16

// candidate is a brace that starts a line, up to its partner, or to the end of the line if it has none.
type candidate struct {
	start, end int
	// nesting counts the levels of candidates inside it.
	nesting int
}

// object is a candidate that stands on its own.
type object struct {
	start int
	text  []byte
	valid bool
}

// objects yields, last first, what starts a line with a brace and is not part of another object or of an array. If cut,
// text begins in the middle of a line.
func objects(text []byte, cut bool) iter.Seq[object] {
	return func(yield func(object) bool) {
		limit := len(text)
		for _, c := range slices.Backward(candidates(text, cut)) {
			if c.end > limit || c.nesting > maxNesting {
				continue
			}
			o := object{start: c.start, text: text[c.start:c.end]}
			finite, _ := withoutNonFinite(o.text)
			o.valid = json.Valid(finite)
			if o.valid {
				limit = c.start // What lies inside an object is its data.
			}
			if !isElement(text[:c.start], text[c.end:]) && !yield(o) {
				return
			}
		}
	}
}

// isElement goes by an object's neighbours, because the array's own start or end may be out of sight.
func isElement(before, after []byte) bool {
	const space = " \t\r\n"
	before, next := bytes.TrimRight(before, space), bytes.TrimLeft(after, space)
	if rest, hasComma := bytes.CutPrefix(next, []byte(",")); hasComma {
		rest = bytes.TrimLeft(rest, " \t")
		return len(rest) == 0 || bytes.ContainsAny(rest[:1], "\r\n{[")
	}
	if len(before) == 0 {
		return false
	}
	opensArray := len(before) == 1 && before[0] == '[' || bytes.HasSuffix(before, []byte("\n["))
	closesAfter := len(next) > 0 && (next[0] == ']' || next[0] == '}') && bytes.ContainsAny(before[len(before)-1:], "[,:")
	return opensArray || closesAfter || bytes.HasSuffix(before, []byte("},"))
}

// candidates matches braces in one pass, and returns the candidates in the order of their ends. No JSON string spans
// lines, so a stray quote in a log line misleads it no further than that line's end.
func candidates(text []byte, cut bool) []candidate {
	if bytes.IndexByte(text, '{') < 0 {
		return nil
	}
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
			depth++
			if atLineStart {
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
	for _, unclosed := range open {
		length := bytes.IndexAny(text[unclosed.start:], "\r\n")
		if length < 0 {
			length = len(text) - unclosed.start
		}
		found = append(found, candidate{start: unclosed.start, end: unclosed.start + length})
	}
	slices.SortFunc(found, func(a, b candidate) int { return a.end - b.end })
	return found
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
