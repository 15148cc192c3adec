package agent

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

const geminiCLI, geminiRemedy = "Gemini CLI", "Allow them with --approval-mode yolo, or with a policy."

func (r *Reader) isGeminiEvent(kind string, event gjson.Result) bool {
	switch kind {
	case "init":
		return event.Get("session_id").Exists() && event.Get("model").Exists()
	case "result":
		return event.Get("stats.total_tokens").Exists()
	default:
		return r.CLI == geminiCLI && event.Get("timestamp").Exists() &&
			slices.Contains([]string{"message", "tool_use", "tool_result", "error"}, kind)
	}
}

// readGemini takes an event of --output-format stream-json.
func (r *Reader) readGemini(kind string, event gjson.Result) {
	r.speak(geminiCLI, "google", event.Get("session_id").Str)
	switch kind {
	case "init":
		r.Model, r.isNewTurn = event.Get("model").Str, true
	case "message":
		if event.Get("role").Str == "assistant" {
			r.append("", event.Get("content").Str)
		}
	case "tool_result":
		name, _, _ := strings.Cut(event.Get("tool_id").Str, "__")
		r.isNewTurn = true
		if slices.Contains([]string{"tool_not_registered", "policy_violation"}, event.Get("error.type").Str) {
			r.Tools.refuse(name, geminiRemedy)
		} else {
			r.Tools.Allowed++
		}
	case "error":
		r.problem = event.Get("message").Str
	case "result":
		r.HasEnded = true
		stats := event.Get("stats")
		input, cached := count(stats, "input_tokens"), count(stats, "cached")
		// Only the total has the thoughts.
		r.Bill.add(Tally{
			Input:  max(input-cached, 0),
			Cached: cached,
			Output: max(count(stats, "output_tokens"), count(stats, "total_tokens")-input),
		}, false)
		r.Model = cmp.Or(busiest(stats.Get("models"), "output_tokens"), r.Model)
		r.Failure = Failure{Message: event.Get("error.message").Str}
		if event.Get("status").Str == "error" {
			r.Failure.Message = cmp.Or(r.Failure.Message, r.problem, "The agent reported an error.")
		}
	}
}

func busiest(models gjson.Result, output string) (model string) {
	most := int64(-1)
	for name, counts := range models.ForEach {
		if written := count(counts, output); written > most {
			model, most = name.Str, written
		}
	}
	return model
}

func isGeminiReport(o gjson.Result) bool {
	return o.Get("stats.models").IsObject() && hasAny(o, "response", "error") ||
		o.Get("session_id").Exists() && o.Get("error.type").Exists() && o.Get("error.message").Exists() && len(o.Map()) == 2
}

// readGeminiReport takes the one object of --output-format json.
func (r *Reader) readGeminiReport(report gjson.Result) {
	r.speak(geminiCLI, "google", report.Get("session_id").Str)
	r.HasEnded = true
	models := report.Get("stats.models")
	for _, model := range models.ForEach {
		tokens := model.Get("tokens")
		cached := count(tokens, "cached")
		r.Bill.add(Tally{
			Input:  max(count(tokens, "prompt", "tool")-cached, 0),
			Cached: cached,
			Output: count(tokens, "candidates", "thoughts"),
		}, false)
	}
	for name, tool := range report.Get("stats.tools.byName").ForEach {
		// A tool that it did not offer fails without a decision.
		allowed := max(count(tool, "success"), count(tool, "decisions.accept", "decisions.modify", "decisions.auto_accept"))
		for range min(count(tool, "count")-allowed, maxRemembered) {
			r.Tools.refuse(name.Str, geminiRemedy)
		}
		r.Tools.Allowed += int(allowed)
	}
	r.Model, r.Answer = busiest(models, "tokens.candidates"), cut(report.Get("response").Str, maxAnswerBytes)
	r.Failure = Failure{Message: report.Get("error.message").Str, Status: int(report.Get("error.code").Int())}
}

var dumpedStatus = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^  status: (\d{3}),?$`) })

// readGeminiStderr takes the report of a failed run, and the status that a stream leaves out.
func (r *Reader) readGeminiStderr(stderr string) {
	if start := strings.LastIndex(stderr, "{\n  \"session_id\""); start >= 0 &&
		isGeminiReport(gjson.Parse(stderr[start:])) {
		r.readGeminiReport(gjson.Parse(stderr[start:]))
	}
	if r.CLI != geminiCLI || r.Failure.Message == "" {
		return
	}
	if found := dumpedStatus().FindAllStringSubmatch(stderr, -1); found != nil && r.Failure.Status < 400 {
		r.Failure.Status, _ = strconv.Atoi(found[len(found)-1][1])
	}
	r.Failure.IsQuota = strings.Contains(stderr, "TerminalQuotaError")
}
