package structured

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// format is how an agent CLI or a model API ends its output. The strings are gjson paths into the final object; one that
// starts with "earlier." looks at the objects before it, last first. Of several paths, the first that has a value counts.
type format struct {
	provider string
	matches  func(final gjson.Result) bool
	// failed may be nil. A failure's message also says that it is one.
	failed                          func(final gjson.Result) bool
	answer, failure, model, session []string
	cost                            string
	// perModel holds an object for each model, with the token counts under modelTokens. They win over those in usage.
	perModel    string
	modelTokens tokenPaths
}

// tokenPaths name the counts that add up to each of ours.
type tokenPaths struct{ input, output, cached []string }

func is(path, value string, others ...string) func(gjson.Result) bool {
	return func(o gjson.Result) bool {
		return o.Get(path).Str == value && (len(others) == 0 || hasAny(o, others...))
	}
}

var formats = []format{{
	// Claude Code, with --output-format json or stream-json.
	provider: "anthropic", matches: is("type", "result", "total_cost_usd", "num_turns"),
	failed: func(o gjson.Result) bool {
		return o.Get("is_error").Bool() || strings.HasPrefix(o.Get("subtype").Str, "error")
	},
	answer: []string{"result", "structured_output.@tostr"}, failure: []string{"errors", "result", "subtype"}, session: []string{"session_id"}, cost: "total_cost_usd",
	perModel: "modelUsage", modelTokens: tokenPaths{[]string{"inputTokens", "cacheCreationInputTokens"}, []string{"outputTokens"}, []string{"cacheReadInputTokens"}},
}, {
	// codex exec --json
	provider: "openai", matches: func(o gjson.Result) bool {
		return is("type", "turn.completed", "usage")(o) || is("type", "turn.failed")(o)
	},
	answer: []string{`earlier.#(item.type=="agent_message").item.text`}, failure: []string{"error.message"},
	session: []string{`earlier.#(type=="thread.started").thread_id`},
}, {
	// Gemini CLI, with --output-format json.
	provider: "google", matches: func(o gjson.Result) bool {
		return !o.Get("type").Exists() && o.Get("stats.models").IsObject() && hasAny(o, "response", "error") ||
			o.Get("session_id").Exists() && o.Get("error.type").Exists() && o.Get("error.message").Exists() && len(o.Map()) == 2
	},
	answer: []string{"response"}, failure: []string{"error.message"}, session: []string{"session_id"},
	perModel: "stats.models", modelTokens: tokenPaths{[]string{"tokens.prompt"}, []string{"tokens.candidates", "tokens.thoughts"}, []string{"tokens.cached"}},
}, {
	// Gemini CLI, with --output-format stream-json.
	provider: "google", matches: is("type", "result", "stats.total_tokens"),
	answer: []string{`earlier.#(role=="assistant")#.content|@reverse`}, failure: []string{"error.message"},
	model: []string{`earlier.#(type=="init").model`}, session: []string{`earlier.#(type=="init").session_id`},
	perModel: "[stats]", modelTokens: tokenPaths{[]string{"input_tokens"}, []string{"output_tokens"}, []string{"cached"}},
}, {
	// OpenAI's Chat Completions.
	provider: "openai", matches: is("object", "chat.completion", "choices"),
	answer: []string{"choices.0.message.content", "choices.0.message.refusal"}, model: []string{"model"},
}, {
	// OpenAI's Responses.
	provider: "openai", matches: is("object", "response", "output"),
	answer: []string{`output.#(type=="message")#.content|@flatten|#.text`}, failure: []string{"error.message"}, model: []string{"model"},
}, {
	// Anthropic's Messages.
	provider: "anthropic", matches: is("type", "message", "stop_reason", "usage"),
	answer: []string{`content.#(type=="text")#.text`}, model: []string{"model"},
}, {
	// The error of any of Anthropic's APIs.
	provider: "anthropic", matches: func(o gjson.Result) bool {
		return is("type", "error")(o) && strings.HasSuffix(o.Get("error.type").Str, "_error")
	},
	failure: []string{"error.message"},
}, {
	// The error of any of OpenAI's.
	provider: "openai", matches: func(o gjson.Result) bool {
		return len(o.Map()) == 1 && len(o.Get("error.[message,type,param,code]").Array()) == 4
	},
	failure: []string{"error.message"},
}}

// mayBeReply rules out most other objects cheaply.
func mayBeReply(object gjson.Result) bool {
	for key := range object.ForEach {
		if slices.Contains([]string{"type", "object", "stats", "error", "usage"}, key.Str) {
			return true
		}
	}
	return false
}

// readReply turns the last reply among the objects, which come last first, into a result. It returns nil if there is none.
func readReply(objects []gjson.Result) []byte {
	for i, final := range objects {
		if known := slices.IndexFunc(formats, func(f format) bool { return f.matches(final) }); known >= 0 && !isLogRecord(final) {
			document, _ := json.Marshal(formats[known].read(final, objects[i+1:]))
			return document
		}
	}
	return nil
}

func (f format) read(final gjson.Result, earlier []gjson.Result) map[string]any {
	result := map[string]any{
		"provider": f.provider, "summary": firstText(f.answer, "", final, earlier), "sessionId": firstText(f.session, "", final, earlier),
	}
	if f.failed == nil || f.failed(final) {
		result["errorMessage"] = firstText(f.failure, " ", final, earlier)
	}
	if f.failed != nil && result["errorMessage"] == "" {
		result["errorMessage"] = "The agent reported an error."
	}
	if f.cost != "" {
		result["costUsd"] = json.RawMessage(cmp.Or(final.Get(f.cost).Raw, "null"))
	}
	usage, busiest := f.sumModels(final)
	if result["usage"] = usage; usage == nil && hasTokenCounts(final.Get("usage")) {
		result["usage"] = json.RawMessage(final.Get("usage").Raw)
	}
	result["model"] = cmp.Or(firstText(f.model, "", final, earlier), busiest)
	return result
}

// sumModels returns the usage of all models together, or nil, and the model that wrote most.
func (f format) sumModels(final gjson.Result) (usage any, busiest string) {
	if f.perModel == "" {
		return nil, ""
	}
	var input, output, cached float64
	most := -1.0
	for name, counts := range final.Get(f.perModel).ForEach {
		written := sum(counts, f.modelTokens.output)
		input, output, cached = input+sum(counts, f.modelTokens.input), output+written, cached+sum(counts, f.modelTokens.cached)
		if written > most {
			busiest, most = name.Str, written
		}
	}
	if total := input + output + cached; total > 0 && !math.IsInf(total, 0) {
		usage = map[string]float64{"inputTokens": input, "outputTokens": output, "cachedInputTokens": cached}
	}
	return usage, busiest
}

func sum(counts gjson.Result, paths []string) (total float64) {
	for _, path := range paths {
		total += counts.Get(path).Num
	}
	return total
}

// firstText joins a list of strings with the separator.
func firstText(paths []string, separator string, final gjson.Result, earlier []gjson.Result) string {
	for _, path := range paths {
		source := final
		if rest, looksBack := strings.CutPrefix(path, "earlier."); looksBack {
			raws := make([]string, len(earlier))
			for i, object := range earlier {
				raws[i] = object.Raw
			}
			source, path = gjson.Parse("["+strings.Join(raws, ",")+"]"), rest
		}
		var parts []string
		for _, part := range source.Get(path).Array() {
			parts = append(parts, part.Str)
		}
		if text := strings.Join(parts, separator); text != "" {
			return text
		}
	}
	return ""
}
