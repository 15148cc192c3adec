package resolve

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const (
	taskName    = "task.md"
	paramPrefix = "PAPERCLIP_PARAM_"
	maxParams   = 256
)

// task is what a run is told of the work that it is for. Other people wrote it, so nothing in it is ever a fault.
type task struct {
	// markdown is empty when the run has no task.
	markdown  string
	variables map[string]string
	// params is the trigger's payload, or nil.
	params []byte
}

func resolveTask(in Input, context runContext) (t task, findings fault.Findings) {
	masker := in.Masker.Declared()
	issue := context["paperclipIssue"]
	title := masker.Text(issue.Get("title").Str)
	t.markdown = masker.Text(taskMarkdown(title, issue.Get("description").Str, context["paperclipWakeComment"].Get("body").Str, in.Answer))
	t.variables = map[string]string{}
	setIfUsable(t.variables, "PAPERCLIP_TASK_TITLE", title)
	setIfUsable(t.variables, "PAPERCLIP_ANSWER", in.Answer.Key)
	setIfUsable(t.variables, "PAPERCLIP_ANSWER_TEXT", in.Answer.Text)
	setIfUsable(t.variables, "PAPERCLIP_OUTCOME", string(in.Answer.Outcome))
	t.variables["PAPERCLIP_ATTEMPT"] = strconv.Itoa(max(in.Attempt, 1))

	params, problem := jsonObject("params", in.Params)
	if problem != nil {
		findings.Warn("Ignoring the parameters, which are not a JSON object or are nested too deeply.")
	}
	t.params = masker.JSON(params)
	variables, paramFindings := paramVariables(gjson.GetBytes(params, "variables"))
	maps.Copy(t.variables, variables)
	findings.Add(paramFindings)
	return t, findings
}

var verdicts = map[shared.Outcome]string{shared.OutcomeAccepted: "Accepted.", shared.OutcomeRejected: "Rejected."}

func taskMarkdown(title, description, comment string, answer shared.Answer) string {
	var parts []string
	add := func(heading, text string) {
		text = strings.TrimSpace(text)
		if text != "" {
			parts = append(parts, heading+text+"\n")
		}
	}
	add("# ", title)
	add("", description)
	add("## Comment\n\n", comment)
	add("## Answer\n\n", cmp.Or(answer.Key, verdicts[answer.Outcome])+"\n\n"+answer.Text)
	return strings.Join(parts, "\n")
}

func paramVariables(params gjson.Result) (variables map[string]string, findings fault.Findings) {
	if !params.IsObject() {
		return nil, findings
	}
	variables = map[string]string{}
	maxString, _ := ExecLimits()
	count := 0
	for key, value := range params.ForEach {
		count++
		if count > maxParams {
			findings.Warn("Only the first %d parameters are variables. The context file has them all.", maxParams)
			break
		}
		name, text := paramPrefix+strings.Map(variableRune, key.Str), value.Raw
		if value.Type == gjson.String {
			text = value.Str
		}
		_, taken := variables[name]
		switch {
		case value.Type == gjson.Null:
		case len(name)+1+len(text) > maxString || strings.Contains(text, "\x00"):
			findings.Warn("%.100s is not set, because its value is too large for a variable or holds NUL. The context file has it.", name)
		case taken:
			findings.Warn("Several parameters are spelt %.100s, which has the last. The context file has them all.", name)
			fallthrough
		default:
			variables[name] = text
		}
	}
	return variables, findings
}

// variableRune keeps a name to what a shell can spell.
func variableRune(r rune) rune {
	r = unicode.ToUpper(r)
	if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
		return r
	}
	return '_'
}

// warnOfDropped warns of the parameters that the environment had no room for, which a script would take for unset.
func (t task) warnOfDropped(env environment) (findings fault.Findings) {
	var dropped []string
	for name := range t.variables {
		if _, set := env.values[name]; !set && strings.HasPrefix(name, paramPrefix) {
			dropped = append(dropped, name)
		}
	}
	slices.Sort(dropped)
	if len(dropped) > 0 {
		findings.Warn("The environment has no room for some parameters. The context file has them: %s.", strings.Join(dropped, ", "))
	}
	return findings
}
