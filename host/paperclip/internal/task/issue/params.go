package issue

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// A sub-task's parameters end its description, where people see them too. A document would need a second call to give the
// task its assignee, and Paperclip allows a run twenty of those.
const paramsStart, paramsEnd = "```params\n", "\n```"

// fragile is what Paperclip would rewrite or take for a mention, and what would end the block.
var fragile = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\\\\.|[`@\u2060]|://") })

var respelt = map[string]string{`\\`: `\u005c`, `\n`: `\u000a`, `\r`: `\u000d`, "`": `\u0060`, "@": `\u0040`, "\u2060": `\u2060`, "://": `:\/\/`}

// Describe returns a sub-task's description as it is to be sent. Nothing in its text can pass for parameters.
func Describe(text string, params json.RawMessage) string {
	text = Escape(strings.ReplaceAll(text, "```params", "```"+joiner+"params"))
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
