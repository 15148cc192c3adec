package issue

import (
	"bytes"
	"strings"
)

// joiner is the invisible word joiner.
const joiner = "\u2060"

var escaper = strings.NewReplacer(`\n`, `\`+joiner+"n", `\r`, `\`+joiner+"r")

// Escape keeps Paperclip from turning a backslash before n or r into a line break, as it does in comments and descriptions.
func Escape(text string) string { return escaper.Replace(text) }

// Unescape reverses Escape, in plain text and in JSON.
func Unescape(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\`+joiner)) {
		return text
	}
	return bytes.ReplaceAll(text, []byte(`\`+joiner), []byte(`\`))
}
