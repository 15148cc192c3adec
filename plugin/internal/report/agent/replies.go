package agent

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// The statuses that go with the types and codes of both makers' errors, where a second try may help.
var errorStatus = map[string]int{
	"rate_limit_error":    429,
	"rate_limit_exceeded": 429,
	"api_error":           500,
	"server_error":        500,
	"overloaded_error":    529,
}

// readReply takes a model API's reply or error, and ignores anything else.
func (r *Reader) readReply(reply gjson.Result) {
	var provider, answer string
	var tokens Tally
	switch object, kind := reply.Get("object").Str, reply.Get("type").Str; {
	case object == "chat.completion" && reply.Get("choices").Exists():
		provider, tokens = "openai", openAITokens(reply.Get("usage"))
		answer = cmp.Or(reply.Get("choices.0.message.content").Str, reply.Get("choices.0.message.refusal").Str)
	case object == "response" && reply.Get("output").Exists():
		provider, tokens = "openai", openAITokens(reply.Get("usage"))
		answer = joined(reply.Get(`output.#(type=="message")#.content|@flatten|#.text`), "")
	case kind == "message" && hasAny(reply, "stop_reason", "usage"):
		provider, tokens = "anthropic", anthropicTokens(reply.Get("usage"))
		answer = joined(reply.Get(`content.#(type=="text")#.text`), "")
	case isOllamaReply(reply):
		provider, tokens = "ollama", Tally{Input: count(reply, "prompt_eval_count"), Output: count(reply, "eval_count")}
		if r.CLI == "" { // A stream has a reply for each piece of the answer.
			r.append("", cmp.Or(reply.Get("message.content").Str, reply.Get("response").Str))
			answer, r.isNewTurn = r.Answer, reply.Get("done").Bool()
		}
	case kind == "error" && strings.HasSuffix(reply.Get("error.type").Str, "_error"):
		provider = "anthropic"
	case len(reply.Get("error.[message,type,param,code]").Array()) == 4 && len(reply.Map()) == 1:
		provider = "openai"
	default:
		return
	}
	if r.isNew(reply.Get("id").Str, tokens) {
		r.Bill.add(tokens, false)
	}
	// A CLI's session outlasts a reply that its wrapper printed.
	if r.CLI == "" {
		problem := reply.Get("error")
		r.Provider, r.Model, r.Answer = provider, cmp.Or(reply.Get("model").Str, r.Model), cut(answer, maxAnswerBytes)
		r.Failure = Failure{
			Message: problem.Get("message").Str,
			Status:  cmp.Or(errorStatus[problem.Get("type").Str], errorStatus[problem.Get("code").Str]),
		}
	}
}

func isOllamaReply(reply gjson.Result) bool {
	return reply.Get("done").IsBool() && len(reply.Get("[model,created_at]").Array()) == 2 &&
		hasAny(reply, "message.content", "response", "eval_count")
}

// isNew is false for a reply that has been billed. One that is polled has no tokens until it is finished.
func (r *Reader) isNew(id string, tokens Tally) bool {
	if id == "" || tokens == (Tally{}) {
		return true
	}
	if r.replies == nil || len(r.replies) > maxRemembered {
		r.replies = map[string]bool{}
	}
	id = strings.Clone(cut(id, 256))
	wasSeen := r.replies[id]
	r.replies[id] = true
	return !wasSeen
}

// openAITokens takes the cached ones out of the input, which has them.
func openAITokens(usage gjson.Result) Tally {
	cached := count(usage, "cached_input_tokens", "prompt_tokens_details.cached_tokens",
		"input_tokens_details.cached_tokens")
	input, output := cmp.Or(count(usage, "input_tokens"), count(usage, "prompt_tokens")),
		cmp.Or(count(usage, "output_tokens"), count(usage, "completion_tokens"))
	return Tally{Input: max(input-cached, 0), Cached: cached, Output: output}
}

func anthropicTokens(usage gjson.Result) Tally {
	return Tally{
		Input:  count(usage, "input_tokens", "cache_creation_input_tokens"),
		Cached: count(usage, "cache_read_input_tokens"),
		Output: count(usage, "output_tokens"),
	}
}

func joined(list gjson.Result, separator string) string {
	var parts []string
	for _, part := range list.Array() {
		parts = append(parts, part.Str)
	}
	return strings.Join(parts, separator)
}

var statusPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:status:? |API Error: (?:Repeated )?)([45]\d\d)\b`)
})

// statusIn finds the HTTP status in a CLI's message, or returns 0.
func statusIn(message string) (status int) {
	if found := statusPattern().FindStringSubmatch(message); found != nil {
		status, _ = strconv.Atoi(found[1])
	}
	return status
}
