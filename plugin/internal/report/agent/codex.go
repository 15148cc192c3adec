package agent

import (
	"cmp"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
)

const (
	codex               = "Codex"
	nestedSandboxRemedy = "Codex's own sandbox cannot start inside this one. Pass it --sandbox danger-full-access."
)

func isCodexEvent(kind string, event gjson.Result) bool {
	switch kind {
	case "thread.started":
		return event.Get("thread_id").Exists()
	case "turn.completed":
		return event.Get("usage").Exists()
	case "turn.failed":
		return event.Get("error.message").Exists()
	default:
		return strings.HasPrefix(kind, "item.") && event.Get("item.type").Exists()
	}
}

func (r *Reader) readCodex(kind string, event gjson.Result) {
	r.speak(codex, "openai", event.Get("thread_id").Str)
	switch kind {
	case "item.completed":
		r.readCodexItem(event.Get("item"))
	case "turn.completed":
		r.Failure, r.HasEnded = Failure{}, true
		r.billCodex(event.Get("usage"))
	case "turn.failed":
		message := cmp.Or(event.Get("error.message").Str, "The agent reported an error.")
		r.Failure = Failure{
			Message: message,
			Status:  statusIn(message),
			IsQuota: strings.Contains(message, "hit your usage limit"),
		}
		// Its words for a 500 and a 503.
		if strings.Contains(message, "high demand") || strings.Contains(message, "at capacity") {
			r.Failure.Status = 500
		}
		r.Failure.RetryAt = clockTimeIn(message, time.Now())
	}
}

func (r *Reader) readCodexItem(item gjson.Result) {
	switch kind := item.Get("type").Str; kind {
	case "agent_message":
		r.Answer = cut(item.Get("text").Str, maxAnswerBytes)
	case "command_execution", "file_change", "mcp_tool_call", "web_search":
		switch {
		case item.Get("exit_code").Int() != 0 && strings.Contains(cut(item.Get("aggregated_output").Str, 1024), "bwrap: "):
			r.Tools.refuse(kind, nestedSandboxRemedy)
		case item.Get("status").Str == "declined", strings.Contains(item.Get("error.message").Str, "approval is unavailable"):
			r.Tools.refuse(cmp.Or(item.Get("tool").Str, kind), "Allow them in its config.")
		default:
			r.Tools.Allowed++
			r.ranCommand = r.ranCommand || kind == "command_execution"
		}
	}
}

// billCodex takes the total of the session.
func (r *Reader) billCodex(usage gjson.Result) {
	if r.lacksTotals() {
		r.warnOfLackingTotals("this run is billed for all of it")
	}
	r.Bill.add(r.share(openAITokens(usage)), false)
}

var resetPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`ry again at (?:(\w{3} \d+)\w\w(, \d{4} ))?(\d+:\d\d [AP]M)`)
})

// clockTimeIn reads when a spent plan resets. Codex names the minute, in the machine's zone, and the day unless it is
// today.
func clockTimeIn(message string, now time.Time) time.Time {
	found := resetPattern().FindStringSubmatch(message)
	if found == nil {
		return time.Time{}
	}
	at, err := time.ParseInLocation("Jan 2, 2006 3:04 PM", cmp.Or(found[1]+found[2], now.Format("Jan 2, 2006 "))+found[3],
		now.Location())
	if err != nil {
		return time.Time{}
	}
	return at.Add(time.Minute)
}
