package mask

import (
	"bytes"
	"slices"
	"sort"
)

const (
	maxGapBytes = 32
	// A wrapped line of base64 has a multiple of four characters. From wideLine on, other text may share the line.
	narrowLine, wideLine = 16, 60
	// lookBehind is how much earlier data it takes to recognise a gap.
	lookBehind = wideLine + 1
)

// findGaps returns, in order, what tools put into the middle of a secret: colour codes, and the line breaks of wrapped
// text and base64. One that data ends in the middle of counts too. parts may be nil.
func findGaps(data []byte, from int, parts *pieces) (gaps []span) {
	for _, first := range []byte{'\x1b', '\n', '\\'} {
		for at := from; ; at++ {
			next := bytes.IndexByte(data[at:], first)
			if next < 0 {
				break
			}
			at += next
			switch {
			case first == '\x1b':
				gaps = appendColourCode(gaps, data, at)
			case first == '\n' && at > from && data[at-1] == '\r':
				gaps = appendLineBreak(gaps, data, at-1, parts)
			default:
				gaps = appendLineBreak(gaps, data, at, parts)
			}
		}
	}
	if last := len(data) - 1; last >= from && data[last] == '\r' {
		gaps = appendLineBreak(gaps, data, last, parts)
	}
	slices.SortFunc(gaps, func(a, b span) int { return a.start - b.start })
	return gaps
}

func appendColourCode(gaps []span, data []byte, start int) []span {
	for end := start + 1; end < start+maxGapBytes; end++ {
		switch {
		case end == len(data):
			return append(gaps, span{start, end})
		case end == start+1 && (data[end] == '[' || data[end] == '('), end > start+1 && '0' <= data[end] && data[end] <= '?':
		case end > start+1 && '@' <= data[end] && data[end] <= '~' && data[end] != '\\':
			return append(gaps, span{start, end + 1})
		default:
			return gaps
		}
	}
	return gaps
}

// lineBreakAt returns the length of the line break that text starts with or ends in the middle of, or 0. It also knows
// the spellings in a quoted string.
func lineBreakAt(text []byte) int {
	if text[0] == '\n' {
		return 1
	}
	for _, lineBreak := range []string{"\r\n", `\n`, `\r\n`} {
		if n := min(len(text), len(lineBreak)); string(text[:n]) == lineBreak[:n] {
			return n
		}
	}
	return 0
}

// appendLineBreak takes the next line's indentation along.
func appendLineBreak(gaps []span, data []byte, start int, parts *pieces) []span {
	rest := data[start:min(len(data), start+maxGapBytes)]
	n := lineBreakAt(rest)
	if n == 0 {
		return gaps
	}
	for n < len(rest) && (rest[n] == ' ' || rest[n] == '\t') {
		n++
	}
	if endsWithBase64Line(data[:start]) || parts != nil && parts.isWrap(data[:start], data[start+n:]) {
		return append(gaps, span{start, start + n})
	}
	return gaps
}

func endsWithBase64Line(data []byte) bool {
	if len(data) < narrowLine || bytes.IndexByte(data[len(data)-narrowLine:], ' ') >= 0 { // Most lines end in words.
		return false
	}
	length, hasCapital := 0, false
	for ; length < wideLine && length < len(data); length++ {
		b := data[len(data)-1-length]
		if b == 'n' && length+1 < len(data) && data[len(data)-2-length] == '\\' || b == '.' ||
			!isPlain(rune(b)) && b != '+' && b != '/' {
			break
		}
		hasCapital = hasCapital || 'A' <= b && b <= 'Z'
	}
	// A hash or a path is not held back as a line of base64 would be.
	return hasCapital && length >= narrowLine && length%4 == 0
}

// joined is data without its gaps.
type joined struct {
	text []byte
	// pieces say where each stretch between two gaps starts, in text and in the data.
	pieces []struct{ at, origin int }
}

func join(data []byte, from int, gaps []span) joined {
	j := joined{text: make([]byte, 0, len(data)-from)}
	for _, gap := range append(gaps, span{len(data), len(data)}) {
		if gap.start > from {
			j.pieces = append(j.pieces, struct{ at, origin int }{len(j.text), from})
			j.text = append(j.text, data[from:gap.start]...)
		}
		from = max(from, gap.end)
	}
	return j
}

// origin returns where a byte of text stands in the data.
func (j joined) origin(at int) int {
	piece := j.pieces[sort.Search(len(j.pieces), func(i int) bool { return j.pieces[i].at > at })-1]
	return piece.origin + at - piece.at
}
