package resolve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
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
	t.markdown = masker.Text(
		taskMarkdown(title, issue.Get("description").Str, context["paperclipWakeComment"].Get("body").Str, in.Answer))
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
		plan.Fail(
			fault.New(shared.CodeInvalidConfig, "The config has state, and this host keeps none.").
				Remedy("Upgrade it, with adapter-host paperclip install."),
		)
	}
}
