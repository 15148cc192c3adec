package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// pipelineFlags supply what a task's attachments, its sub-tasks and the agent's state would.
type pipelineFlags struct {
	inputs                  []string
	subtasksFile, stateFile string
}

func (f *pipelineFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.inputs, "input", nil,
		"a `file`, or a folder of them, as the task's attachment; may be repeated")
	flags.StringVar(&f.subtasksFile, "subtasks", "", "a JSON `file` with the results of the sub-tasks to join")
	flags.StringVar(&f.stateFile, "state", "", "the `file` that holds the agent's state; a success replaces it")
	_ = cmd.MarkFlagFilename("subtasks", "json")
}

func (f *pipelineFlags) complete(req *shared.Request) (err error) {
	if req.Inputs, err = inputsAt(f.inputs...); err != nil {
		return fmt.Errorf("--input cannot be used: %w", err)
	}
	if f.subtasksFile != "" {
		if req.Subtasks, err = readSubtasks(f.subtasksFile); err != nil {
			return err
		}
	}
	if f.stateFile == "" {
		return nil
	}
	req.State = []byte{}
	file, err := os.Open(f.stateFile)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(f.stateFile))
	} else if err == nil {
		defer file.Close()
		req.State, err = readState(file)
	}
	if err != nil {
		return fmt.Errorf("--state cannot be used: %w", err)
	}
	return nil
}

func inputsAt(paths ...string) (inputs []shared.Input, err error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		switch {
		case err != nil:
			return nil, err
		case info.Mode().IsRegular():
			inputs = append(inputs, shared.Input{Name: filepath.Base(path), Path: path})
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if entry.Type().IsRegular() { // A link could be one that an earlier command left.
				inputs = append(inputs, shared.Input{Name: entry.Name(), Path: filepath.Join(path, entry.Name())})
			}
		}
	}
	return inputs, nil
}

// readSubtasks takes what a join would find in its file, with each inputsDir relative to this one.
func readSubtasks(path string) (subtasks []shared.SubtaskResult, err error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	var entries []struct {
		shared.SubtaskResult
		InputsDir string `json:"inputsDir"`
	}
	if err := json.Unmarshal(text, &entries); err != nil || len(entries) == 0 {
		return nil,
			cmp.Or(explainBroken(path, text, err),
				fmt.Errorf(`%s must hold a list such as [{"title": "One", "status": "done", "summary": "Loaded."}]`, path))
	}
	for i, entry := range entries {
		entry.ID, entry.Status = cmp.Or(entry.ID, fmt.Sprint("subtask-", i+1)), cmp.Or(strings.ToLower(entry.Status), "done")
		if !slices.Contains([]string{"done", "failed", "cancelled", "skipped"}, entry.Status) {
			return nil,
				fmt.Errorf("%s: entry %d has the status %q, but must have done, failed, cancelled or skipped", path, i+1,
					entry.Status)
		}
		if dir := entry.InputsDir; dir != "" {
			if !filepath.IsAbs(dir) {
				dir = filepath.Join(filepath.Dir(path), dir)
			}
			if entry.Inputs, err = inputsAt(dir); err != nil {
				return nil, fmt.Errorf("%s: the inputsDir of entry %d cannot be used: %w", path, i+1, err)
			}
		}
		subtasks = append(subtasks, entry.SubtaskResult)
	}
	return subtasks, nil
}

// stateKeeper is an adapter whose successes save their state in a file, unless that is empty.
type stateKeeper struct {
	shared.Adapter
	file string
	// isCopy is true when the state is a copy of an agent's.
	isCopy bool
}

func (k stateKeeper) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	result, err := k.Adapter.Execute(ctx, req, sink)
	switch {
	case err != nil || result.ErrorCode != "" || result.State == nil:
	case k.file == "" && k.isCopy:
		sink.Send(shared.Event{Warning: "The state was a copy of the agent's, and is not saved."})
	case k.file == "":
		sink.Send(shared.Event{Warning: "The state started empty, and is not saved. Add --state FILE to keep it."})
	default:
		if err := replaceFile(k.file, result.State); err != nil {
			result.ErrorCode, result.ErrorMessage = shared.CodeDeliveryFailed,
				fmt.Sprintf("The state could not be saved: %v.", err)
		}
	}
	return result, err
}

// replaceFile takes one step, so that a crash leaves the old file or the new.
func replaceFile(path string, data []byte) error {
	staged, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(staged.Name())
	_, err = staged.Write(data)
	if err = errors.Join(err, staged.Sync(), staged.Close()); err != nil {
		return err
	}
	return os.Rename(staged.Name(), path)
}
