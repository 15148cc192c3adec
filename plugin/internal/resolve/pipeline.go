package resolve

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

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
			plan.Fail(fault.New(shared.CodeInvalidConfig, "The request's sub-tasks have params or a resultJson that is not JSON."))
		}
		dir.Files = append(dir.Files, spec.NewFile(subtasksName, data))
		expose("PAPERCLIP_SUBTASKS_FILE", subtasksName)
	}
	switch {
	case in.State != nil:
		dir.Files = append(dir.Files, spec.NewFile(spec.StateName, in.State))
		expose("PAPERCLIP_STATE_FILE", spec.StateName)
	case plan.Config.HasState:
		plan.Fail(fault.New(shared.CodeInvalidConfig, "The config has state, and this host keeps none.").Remedy("Upgrade it, with adapter-host paperclip install."))
	}
}
