// Package plaintext turns output that was meant for a terminal into text.
package plaintext

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"
)

var (
	// sequence is a control sequence, a string command such as a title or a link, or any other escape. None spans lines.
	sequence = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_^X][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]|)`)
	})
	toFirstColumn = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\x1b\[(?:[01]?G|\d{3,}D|2K)$`) })
)

// WithoutSequences removes control sequences, bells, and what a backspace erases. A sequence that starts its line
// again becomes "\r".
func WithoutSequences(output []byte) []byte {
	if bytes.IndexByte(output, '\x1b') >= 0 {
		output = sequence().ReplaceAllFunc(output, func(found []byte) []byte {
			if last := found[len(found)-1]; last != 'm' && toFirstColumn().Match(found) {
				return []byte("\r")
			}
			return nil
		})
	}
	if bytes.IndexByte(output, '\b') < 0 && bytes.IndexByte(output, '\a') < 0 {
		return output
	}
	kept := make([]byte, 0, len(output))
	for _, b := range output {
		if b != '\b' && b != '\a' {
			kept = append(kept, b)
		} else if last, size := utf8.DecodeLastRune(kept); b == '\b' && last != '\n' && last != '\r' {
			kept = kept[:len(kept)-size]
		}
	}
	return kept
}

// Of also keeps, of each line, only the last frame that "\r" drew.
func Of(output string) string {
	output = string(WithoutSequences([]byte(output)))
	if !strings.Contains(output, "\r") {
		return output
	}
	lines := strings.Split(output, "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		lines[i] = line[strings.LastIndexByte(line, '\r')+1:]
	}
	return strings.Join(lines, "\n")
}
