package resolve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

const (
	taskName    = "task.md"
	paramPrefix = "PAPERCLIP_PARAM_"
	maxParams   = 256
)

// task is what a run is told of the work that it is for.
type task struct {
	// markdown is empty when the run has no task.
	markdown string
	// variables are left out if they do not fit. paramVariables are not, because a script would use its defaults.
	variables, paramVariables map[string]string
	// params is the trigger's payload, or nil.
	params []byte
}

func resolveTask(in Input, context runContext) (t task, findings fault.Findings) {
	masker := in.Masker.Declared()
	issue := context["paperclipIssue"]
	title := masker.Text(issue.Get("title").Str)
	t.markdown = masker.Text(taskMarkdown(title, context, in.Answer))
	t.variables = map[string]string{}
	setIfUsable(t.variables, "PAPERCLIP_TASK_TITLE", title)
	setIfUsable(t.variables, "PAPERCLIP_ANSWER", in.Answer.Key)
	setIfUsable(t.variables, "PAPERCLIP_ANSWER_TEXT", in.Answer.Text)
	setIfUsable(t.variables, "PAPERCLIP_OUTCOME", string(in.Answer.Outcome))
	t.variables["PAPERCLIP_ATTEMPT"] = strconv.Itoa(max(in.Attempt, 1))

	params, findings := readParams(in.Params)
	var problem *fault.Fault
	t.params = masker.JSON(params)
	t.paramVariables, problem = paramVariables(gjson.GetBytes(params, "variables"))
	findings.Fail(problem)
	return t, findings
}

// readParams returns the trigger's payload if that is an object. Any other, as a webhook may send, has no variables.
func readParams(payload []byte) (params []byte, findings fault.Findings) {
	params, problem := jsonObject("params", payload)
	if problem != nil && gjson.ParseBytes(payload).IsObject() {
		findings.Fail(fault.New(shared.CodeInvalidConfig, "The parameters are not valid JSON, or are nested too deeply."))
	} else if problem != nil {
		findings.Warn("Ignoring the parameters, which are not a JSON object.")
	}
	return params, findings
}

var verdicts = map[shared.Outcome]string{shared.OutcomeAccepted: "Accepted.", shared.OutcomeRejected: "Rejected."}

func taskMarkdown(title string, context runContext, answer shared.Answer) string {
	var parts []string
	add := func(heading, text string) {
		text = strings.TrimSpace(text)
		if text != "" {
			parts = append(parts, heading+text+"\n")
		}
	}
	add("# ", title)
	add("## Work mode\n\n", modeDirective(context))
	if description := context["paperclipIssue"].Get("description").Str; len(parts) > 1 {
		add("## Description\n\n", description)
	} else {
		add("", description)
	}
	add("## Review\n\n", reviewRequest(context))
	for _, comment := range commentsOf(context) {
		add("## Comment\n\n", comment.Str)
	}
	add("## Answer\n\n", cmp.Or(answer.Key, verdicts[answer.Outcome])+"\n\n"+answer.Text)
	return strings.Join(parts, "\n")
}

// commentsOf returns those since the task's last run, or under a host that does not fetch them, those of the wake.
func commentsOf(context runContext) []gjson.Result {
	if all := context["taskComments"].Array(); len(all) > 0 {
		return all
	}
	ofWake, last := context["paperclipWake"].Get("comments.#.body").Array(), context["paperclipWakeComment"].Get("body")
	// The list cuts a long comment short.
	if n := len(ofWake); n > 0 && strings.HasPrefix(last.Str, ofWake[n-1].Str) {
		ofWake = ofWake[:n-1]
	}
	return append(ofWake, last)
}

func reviewRequest(context runContext) string {
	stage := context["executionStage"]
	if !stage.Exists() {
		stage = context["paperclipWake"].Get("executionStage")
	}
	switch role := stage.Get("wakeRole").Str; {
	case role == "executor" && stage.Get("lastDecisionOutcome").Str == "changes_requested":
		return "A reviewer has asked for changes. The comments say which."
	case role == "reviewer", role == "approver":
		return "You are this task's " + role + ".\n\n" + stage.Get("reviewRequest.instructions").Str
	default:
		return ""
	}
}

// directive finds Paperclip's own words on a task's mode. They come before any text that others wrote.
var directive = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?s)\A\n- Title: [^\n]*\n(?:- Work mode: [^\n]*\n)?` +
		`\n((?:[A-Z][a-z ]+ mode|Accepted plan|Rejected plan review) directive:\n.*?)` +
		`(?:\n\n(?:Issue description:|Task plan document|Authoritative parent|Follow-up directive:|Use this task context)|\z)`)
})

// modeDirective returns nothing for a standard task without a plan.
func modeDirective(context runContext) string {
	const searchedBytes = 32 << 10
	text := context["paperclipTaskMarkdown"].Str
	text = text[max(strings.Index(text, "\n- Title: "), 0):]
	if text = text[:min(len(text), searchedBytes)]; strings.Contains(text, " directive:\n") {
		if found := directive().FindStringSubmatch(text); found != nil {
			return found[1]
		}
	}
	if mode := context["paperclipIssue"].Get("workMode").Str; mode != "" && mode != string(agentconfig.ModeStandard) {
		return "This task's mode is " + mode + ", so it is not to be carried out as a standard task is."
	}
	return ""
}

func paramVariables(params gjson.Result) (map[string]string, *fault.Fault) {
	if !params.IsObject() {
		return nil, nil
	}
	refuse := func(format string, args ...any) *fault.Fault {
		return fault.New(shared.CodeInvalidConfig, "The command was not started, because "+format+".", args...)
	}
	variables, keys := map[string]string{}, map[string]string{}
	maxString, _ := ExecLimits()
	for key, value := range params.ForEach {
		name, text := paramPrefix+strings.Map(variableRune, key.Str), value.Raw
		if value.Type == gjson.String {
			text = value.Str
		}
		switch other, isTaken := variables[name]; {
		case value.Type == gjson.Null:
			continue
		case len(name)+1+len(text) > maxString:
			return nil, refuse("the parameter %.100q has %d bytes, and a variable may have %d", key.Str, len(text), maxString).
				Remedy("Pass it as an attachment, or pass its address.")
		case strings.Contains(text, "\x00"):
			return nil, refuse("the parameter %.100q holds NUL, which no variable can", key.Str)
		case isTaken && other != text:
			return nil,
				refuse("the parameters %.100q and %.100q would both be %.100s", keys[name], key.Str, name).Remedy("Rename one.")
		case !isTaken && len(variables) == maxParams:
			return nil, refuse("it has more than %d parameters", maxParams).Remedy("Pass some as one JSON object.")
		}
		variables[name], keys[name] = text, key.Str
	}
	return variables, nil
}

// variableRune keeps a name to what a shell can spell.
func variableRune(r rune) rune {
	r = unicode.ToUpper(r)
	if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
		return r
	}
	return '_'
}

const inputsName, subtasksName = "inputs", "subtasks.json"

// addPipeline gives the command its input files, its sub-tasks' results and its state.
func addPipeline(plan *Plan, in Input) {
	dir := &plan.Job.Dir
	expose := func(variable, name string) { plan.env.set(variable, filepath.Join(dir.Path, name)) }
	addInputs := func(folder string, inputs []shared.Input) {
		dir.Dirs = append(dir.Dirs, folder)
		for _, input := range inputs {
			if !filepath.IsLocal(input.Name) || filepath.Base(input.Name) != input.Name {
				plan.Fail(fault.New(shared.CodeInvalidConfig, "The request's input %.200q is not a plain file name.", input.Name))
			}
			dir.Copies = append(dir.Copies, spec.Copy{Name: filepath.Join(folder, input.Name), From: input.Path})
		}
	}
	hasInputs := plan.Config.HasInputs || len(in.Inputs) > 0
	for _, subtask := range in.Subtasks {
		hasInputs = hasInputs || len(subtask.Inputs) > 0
	}
	if hasInputs {
		addInputs(inputsName, in.Inputs)
		expose("PAPERCLIP_INPUTS_DIR", inputsName)
	}
	if len(in.Subtasks) > 0 {
		type entry struct {
			shared.SubtaskResult
			InputsDir *string `json:"inputsDir"`
		}
		entries := make([]entry, len(in.Subtasks))
		for i, subtask := range in.Subtasks {
			subtask.Params, subtask.ResultJSON = orElse(subtask.Params, "{}"), orElse(subtask.ResultJSON, "{}")
			entries[i].SubtaskResult = subtask
			if hasInputs {
				folder := filepath.Join(inputsName, fmt.Sprintf("subtask-%03d", i+1))
				addInputs(folder, subtask.Inputs)
				entries[i].InputsDir = new(filepath.Join(dir.Path, folder))
			}
		}
		data, err := json.Marshal(entries)
		if err != nil {
			plan.Fail(
				fault.New(shared.CodeInvalidConfig, "The request's sub-tasks have params or a resultJson that is not JSON."))
		}
		dir.Files = append(dir.Files, spec.NewFile(subtasksName, data))
		expose("PAPERCLIP_SUBTASKS_FILE", subtasksName)
	}
	switch {
	case in.State != nil:
		dir.Files = append(dir.Files, spec.NewFile(spec.StateName, in.State))
		expose("PAPERCLIP_STATE_FILE", spec.StateName)
	case plan.Config.HasState:
		plan.Fail(fault.New(shared.CodeInvalidConfig, "The config has state, and this host keeps none.").
			Remedy("Upgrade it, with adapter-host paperclip install."))
	}
}
