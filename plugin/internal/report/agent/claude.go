package agent

import (
	"cmp"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const claudeCode = "Claude Code"

// claude is what is remembered between Claude Code's events.
type claude struct {
	// messages are those since the last result, which will count them if it comes. Each is printed once for each of its
	// parts.
	messages map[string]Tally
	earlier  Tally
	// keySource is empty if no event named it.
	keySource string
	// hasPlan is true once it has reported a plan's limits, and isOverPlan once it has been billed beyond them.
	isThirdParty, hasPlan, isOverPlan bool
	resetsAt                          time.Time
}

func isClaudeEvent(kind string, event gjson.Result) bool {
	switch kind {
	case "result":
		return hasAny(event, "total_cost_usd", "num_turns")
	case "system", "assistant", "user", "rate_limit_event":
		return event.Get("session_id").Exists() && hasAny(event, "subtype", "message.content", "rate_limit_info")
	default:
		return false
	}
}

func (r *Reader) readClaude(kind string, event gjson.Result) {
	session := event.Get("session_id").Str
	if session != "" && session != r.Session {
		r.endClaudeStretch()
	}
	r.speak(claudeCode, "anthropic", session)
	switch {
	case kind == "result":
		r.billClaude(event)
		r.concludeClaude(event)
		r.HasEnded = true
	case kind == "assistant":
		r.readClaudeMessage(event)
	case kind == "system" && event.Get("subtype").Str == "init":
		r.Model, r.claude.keySource = event.Get("model").Str, event.Get("apiKeySource").Str
	case kind == "rate_limit_event":
		limit := event.Get("rate_limit_info")
		r.claude.hasPlan, r.claude.isOverPlan = true, r.claude.isOverPlan || limit.Get("isUsingOverage").Bool()
		if at := limit.Get("resetsAt").Int(); limit.Get("status").Str == "rejected" && at > 0 {
			r.claude.resetsAt = time.Unix(at, 0)
		}
	}
}

func (r *Reader) readClaudeMessage(event gjson.Result) {
	c, message := &r.claude, event.Get("message")
	if c.messages == nil || len(c.messages) > maxRemembered {
		c.earlier, c.messages = c.unreported(), map[string]Tally{}
	}
	c.messages[strings.Clone(cut(message.Get("id").Str, 256))] = anthropicTokens(message.Get("usage"))
	if text := joined(message.Get(`content.#(type=="text")#.text`), ""); text != "" &&
		event.Get("parent_tool_use_id").Str == "" {
		r.Answer = cut(text, maxAnswerBytes)
	}
}

func (c *claude) unreported() Tally {
	total := c.earlier
	for _, message := range c.messages {
		total = total.plus(message)
	}
	return total
}

// endClaudeStretch bills the messages that no result has counted.
func (r *Reader) endClaudeStretch() {
	tokens := r.claude.unreported()
	r.claude.messages, r.claude.earlier = nil, Tally{}
	r.Bill.add(tokens, false)
	if before, known := r.billedSoFar(r.Session); tokens != (Tally{}) && (known || !r.lacksTotals()) {
		r.noteTotal(before.plus(tokens))
	}
}

// sumClaudeModels also names the model that wrote most.
func (r *Reader) sumClaudeModels(models gjson.Result) (total Tally) {
	most := int64(-1)
	for name, model := range models.ForEach {
		one := Tally{
			count(model, "inputTokens", "cacheCreationInputTokens"),
			count(model, "cacheReadInputTokens"),
			count(model, "outputTokens"),
			dollars(model.Get("costUSD")),
		}
		total = total.plus(one)
		if one.Output > most {
			r.Model, most = name.Str, one.Output
		}
		r.claude.isThirdParty = r.claude.isThirdParty || cmp.Or(model.Get("provider").Str, "firstParty") != "firstParty"
	}
	return total
}

func (r *Reader) billClaude(result gjson.Result) {
	r.claude.messages, r.claude.earlier = nil, Tally{}
	total, stretch, cost := r.sumClaudeModels(result.Get("modelUsage")), anthropicTokens(result.Get("usage")),
		result.Get("total_cost_usd")
	total.CostUSD = dollars(cost)
	switch recent := result.Get("model_usage_since_last_result"); {
	case recent.IsObject():
		stretch = r.sumClaudeModels(recent)
		r.noteTotal(total)
	case total.tokens() == 0 && stretch.tokens() == 0 && total.CostUSD == 0: // It failed before it had read the session.
	case total.tokens() == 0:
		stretch.CostUSD = r.share(total).CostUSD
	case r.lacksTotals():
		stretch.CostUSD = total.CostUSD * min(float64(stretch.tokens())/float64(total.tokens()), 1)
		r.noteTotal(total)
		r.warnOfLackingTotals("this run's cost is estimated from its share of the tokens")
	default:
		stretch = r.share(total)
	}
	r.Bill.add(stretch, cost.Exists())
}

func (r *Reader) concludeClaude(result gjson.Result) {
	for _, denial := range result.Get("permission_denials").Array() {
		r.Tools.refuse(denial.Get("tool_name").Str, "Allow them with --allowedTools.")
	}
	// It counts its calls only when it has refused one.
	if calls := result.Get("tool_calls.not_refused"); calls.IsObject() {
		r.Tools.Allowed += int(count(calls, "read_only", "sent", "may_change"))
	} else {
		r.Tools.Allowed += max(int(count(result, "num_turns")-1-count(result, "permission_denials.#")), 0)
	}
	text := cut(cmp.Or(result.Get("result").Str, result.Get("structured_output").Raw), maxAnswerBytes)
	r.Failure = Failure{}
	if !result.Get("is_error").Bool() && !strings.HasPrefix(result.Get("subtype").Str, "error") {
		r.Answer = text
		return
	}
	r.Failure = Failure{
		Message: cmp.Or(joined(result.Get("errors"), " "), text, result.Get("subtype").Str, "The agent reported an error."),
		Status:  cmp.Or(int(result.Get("api_error_status").Int()), statusIn(text)),
		IsQuota: result.Get("api_error").Str == "usage_limit_reached", RetryAt: r.claude.resetsAt,
	}
	if r.Answer == text {
		r.Answer = ""
	}
}

// isSubscription recognises a plan, whose runs Claude Code prices all the same. That it names no key is not enough: it
// names none for a token that is paid by use either, and that may be in its settings or come from a wrapper.
func (c *claude) isSubscription() bool {
	return c.keySource == "none" && c.hasPlan && !c.isOverPlan && !c.isThirdParty
}
