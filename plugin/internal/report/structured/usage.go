package structured

import (
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// tokenNames are our names for the counts, then OpenAI's and Anthropic's.
var tokenNames = struct{ input, output, cached []string }{
	input:  []string{"inputTokens", "input_tokens", "prompt_tokens"},
	output: []string{"outputTokens", "output_tokens", "completion_tokens"},
	cached: []string{
		"cachedInputTokens", "cached_input_tokens", "cache_read_input_tokens", "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens",
	},
}

func hasTokenCounts(usage gjson.Result) bool {
	return hasAny(usage, slices.Concat(tokenNames.input, tokenNames.output, tokenNames.cached)...)
}

func (r *reader) usage(value any) *shared.Usage {
	counts := typed[map[string]any](r, "usage", value, "an object")
	if counts == nil {
		return nil
	}
	found := false
	count := func(names ...string) int32 {
		for _, name := range names {
			holder, key := counts, name
			if outer, inner, isNested := strings.Cut(name, "."); isNested {
				holder, _ = counts[outer].(map[string]any)
				key = inner
			}
			if n, valid := r.whole("usage."+name, holder[key], 0); valid {
				found = true
				return n
			}
		}
		return 0
	}
	// Anthropic counts apart the input that it wrote to its cache. OpenAI's input has the cached tokens in it.
	input := int64(count(tokenNames.input...)) + int64(count("cache_creation_input_tokens"))
	if counts["inputTokens"] == nil {
		input -= int64(count("cached_input_tokens", "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"))
	}
	usage := &shared.Usage{InputTokens: int32(min(max(input, 0), math.MaxInt32)), OutputTokens: count(tokenNames.output...), CachedInputTokens: count(tokenNames.cached...)}
	if !found {
		r.drop("usage", "it has no valid inputTokens, outputTokens or cachedInputTokens")
		return nil
	}
	return usage
}
