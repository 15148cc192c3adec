package agent

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const openCode = "OpenCode"

func isOpenCodeEvent(event gjson.Result) bool {
	return event.Get("sessionID").Exists() && hasAny(event, "part", "error.data", "error.name")
}

func (r *Reader) readOpenCode(kind string, event gjson.Result) {
	r.speak(openCode, "", event.Get("sessionID").Str)
	switch part := event.Get("part"); kind {
	case "step_start":
		r.isNewTurn, r.Failure = true, Failure{}
	case "text":
		r.append("\n\n", part.Get("text").Str)
	case "tool_use":
		problem := part.Get("state.error").Str
		if tool := part.Get("tool").Str; tool == "invalid" || strings.Contains(problem, "rejected permission") ||
			strings.Contains(problem, "rule which prevents") {
			r.Tools.refuse(cmp.Or(part.Get("state.input.tool").Str, tool), `Allow them under "permission" in its config.`)
		} else {
			r.Tools.Allowed++
		}
	case "step_finish":
		r.HasEnded = part.Get("reason").Str == "stop"
		tokens := part.Get("tokens")
		step := Tally{
			count(tokens, "input", "cache.write"), count(tokens, "cache.read"), count(tokens, "output", "reasoning"),
			dollars(part.Get("cost")),
		}
		r.Bill.add(step, step.CostUSD > 0) // It says 0 for a model whose price it does not know.
	case "error":
		data := event.Get("error.data")
		r.Failure = Failure{
			Message: cmp.Or(data.Get("message").Str, event.Get("error.name").Str, "The agent reported an error."),
			Status:  int(data.Get("statusCode").Int()), RetryAt: retryAfter(data.Get("responseHeaders.retry-after").Str),
		}
	}
}

func retryAfter(header string) time.Time {
	if seconds, err := strconv.ParseUint(header, 10, 31); err == nil {
		return time.Now().Add(time.Duration(seconds+1) * time.Second)
	}
	at, _ := http.ParseTime(header)
	return at
}
