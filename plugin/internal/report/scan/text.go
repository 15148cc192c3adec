package scan

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"
)

const escape, bell = '\x1b', '\a'

// appendWithoutSequences appends output without its control sequences and bells. A sequence that starts its line again
// becomes "\r".
func appendWithoutSequences(text, output []byte) []byte {
	start := len(text)
	for {
		before, rest, found := bytes.Cut(output, []byte{escape})
		text = append(text, before...)
		if !found {
			break
		}
		length := sequenceLength(rest)
		if goesToFirstColumn(rest[:length]) {
			text = append(text, '\r')
		}
		output = rest[length:]
	}
	if bytes.IndexByte(text[start:], bell) >= 0 {
		text = text[:start+len(slices.DeleteFunc(text[start:], func(b byte) bool { return b == bell }))]
	}
	return text
}

// unfinishedSequence returns the length of a control sequence at the end of output that the next bytes may continue, or
// 0.
func unfinishedSequence(output []byte) int {
	const longest = 4 << 10
	end := output[max(0, len(output)-longest):]
	if bytes.IndexByte(end, escape) < 0 { // This is several times as fast as searching backwards.
		return 0
	}
	end = end[bytes.LastIndexByte(end, escape):]
	if bytes.IndexByte(end, '\n') >= 0 {
		return 0
	}
	return len(end)
}

// sequenceLength takes what follows an escape: a control sequence, a string command such as a title or a link, or any
// other. None spans lines.
func sequenceLength(rest []byte) int {
	skip := func(at int, least, most byte) int {
		for at < len(rest) && least <= rest[at] && rest[at] <= most {
			at++
		}
		return at
	}
	if len(rest) == 0 {
		return 0
	}
	if rest[0] == '[' {
		if at := skip(skip(1, '0', '?'), ' ', '/'); at < len(rest) && '@' <= rest[at] && rest[at] <= '~' {
			return at + 1
		}
	}
	if strings.IndexByte("]P_^X", rest[0]) >= 0 { // What ends it is a bell or a sequence of its own.
		if at := bytes.IndexAny(rest, "\a\x1b\n"); at >= 0 {
			return at
		}
		return len(rest)
	}
	if at := skip(0, ' ', '/'); at < len(rest) && '0' <= rest[at] && rest[at] <= '~' {
		return at + 1
	}
	return 0
}

func goesToFirstColumn(sequence []byte) bool {
	switch string(sequence) {
	case "[G", "[0G", "[1G", "[2K":
		return true
	}
	return len(sequence) >= len("[100D") && sequence[0] == '[' && string(bytes.TrimLeft(sequence[1:], "0123456789")) == "D"
}

// PlainText removes control sequences and what a backspace erases. Of each line, it keeps only the last frame that "\r"
// drew.
func PlainText(output string) string {
	text := appendWithoutSequences(nil, []byte(output))
	if !bytes.ContainsAny(text, "\b\r") {
		return string(text)
	}
	kept := text[:0]
	for _, b := range text {
		if b != '\b' {
			kept = append(kept, b)
		} else if last, size := utf8.DecodeLastRune(kept); last != '\n' && last != '\r' {
			kept = kept[:len(kept)-size]
		}
	}
	lines := strings.Split(string(kept), "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		lines[i] = line[strings.LastIndexByte(line, '\r')+1:]
	}
	return strings.Join(lines, "\n")
}
