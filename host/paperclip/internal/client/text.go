package client

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// StorableRune makes text fit for Paperclip's Postgres, which takes neither NUL nor half a surrogate pair. A write that
// fails there wedges the agent. It is for Map, which also turns each invalid byte into the replacement character.
func StorableRune(r rune) rune {
	if r == 0 {
		return utf8.RuneError
	}
	return r
}

// StorableJSON encodes a value so that every string in it is storable.
func StorableJSON(value any) ([]byte, error) {
	encoded, err := json.Marshal(value)
	suspect := func(escape string) bool { return bytes.Contains(encoded, []byte(escape)) }
	if err != nil || utf8.Valid(encoded) && !suspect(`\u0000`) && !suspect(`\ud`) && !suspect(`\uD`) {
		return encoded, err
	}
	// Decoding replaces invalid bytes and lone surrogates.
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var decoded any
	if err := decoder.Decode(&decoded); err != nil {
		return nil, err
	}
	return json.Marshal(withoutNUL(decoded))
}

func withoutNUL(value any) any {
	switch v := value.(type) {
	case string:
		return strings.Map(StorableRune, v)
	case []any:
		for i, item := range v {
			v[i] = withoutNUL(item)
		}
	case map[string]any:
		clean := make(map[string]any, len(v))
		for key, item := range v {
			clean[strings.Map(StorableRune, key)] = withoutNUL(item)
		}
		return clean
	}
	return value
}

// joiner is the invisible word joiner.
const joiner = "\u2060"

var escaper = strings.NewReplacer(`\n`, `\`+joiner+"n", `\r`, `\`+joiner+"r")

// escape keeps Paperclip from turning a backslash before n or r into a line break, as it does in comments and
// descriptions.
func escape(text string) string { return escaper.Replace(text) }

// Unescape reverses escape, in plain text and in JSON.
func Unescape(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\`+joiner)) {
		return text
	}
	return bytes.ReplaceAll(text, []byte(`\`+joiner), []byte(`\`))
}

// A sub-task's parameters end its description, where people see them too. A document would need a second call to give
// the task its assignee, and Paperclip allows a run twenty of those.
const paramsStart, paramsEnd = "```params\n", "\n```"

// fragile is what Paperclip would rewrite or take for a mention, and what would end the block.
var fragile = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\\\\.|[`@\u2060]|://") })

var respelt = map[string]string{
	`\\`:     `\u005c`,
	`\n`:     `\u000a`,
	`\r`:     `\u000d`,
	"`":      `\u0060`,
	"@":      `\u0040`,
	"\u2060": `\u2060`,
	"://":    `:\/\/`,
}

// Describe returns a sub-task's description as it is to be sent. Nothing in its text can pass for parameters.
func Describe(text string, params json.RawMessage) string {
	text = escape(strings.ReplaceAll(text, "```params", "```"+joiner+"params"))
	if len(params) == 0 || string(params) == "null" {
		return text
	}
	block := fragile().ReplaceAllStringFunc(gjson.GetBytes(params, "@ugly").Raw, func(found string) string {
		if spelling, isFragile := respelt[found]; isFragile {
			return spelling
		}
		return found
	})
	return strings.TrimSpace(text + "\n\n" + paramsStart + block + paramsEnd)
}

// SplitParams returns a description's own text, and its parameters or nil.
func SplitParams(description string) (text string, params json.RawMessage, err error) {
	at := strings.LastIndex("\n"+description, "\n"+strings.TrimSpace(paramsStart))
	if at < 0 {
		return description, nil, nil
	}
	_, rest, _ := strings.Cut(description[at:], "\n")
	block, after, _ := strings.Cut(rest, paramsEnd)
	if !json.Valid([]byte(block)) || !gjson.Parse(block).IsObject() {
		return description, nil, errors.New("the params block in its description is no longer a JSON object")
	}
	return strings.TrimSpace(description[:at] + after), json.RawMessage(strings.TrimSpace(block)), nil
}
