package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxPaths = 100

var statusSeparators = strings.NewReplacer("-", "_", " ", "_", "inreview", "in_review")

func statusOf(text string) shared.TaskStatus {
	return shared.TaskStatus(statusSeparators.Replace(strings.ToLower(strings.TrimSpace(text))))
}

// isTaskMarker goes by the value's shape too, because other JSON has keys such as "question" and "attachments".
func isTaskMarker(key string, value gjson.Result) bool {
	switch key {
	case "question":
		return value.Get("prompt").Type == gjson.String
	case "attachments":
		return value.IsArray() && value.Get("0").Type == gjson.String
	case "subtasks":
		return value.Get("0.title").Type == gjson.String
	case "taskStatus":
		return slices.Contains([]shared.TaskStatus{shared.TaskDone, shared.TaskInReview, shared.TaskBlocked},
			statusOf(value.Str))
	default:
		return false
	}
}

// isOwnKey recognises a script's own data under the name of a task's field. All that a result file holds is for the
// adapter.
func (r *reader) isOwnKey(key string, value any) bool {
	has := func(value any, members ...string) bool {
		object, _ := value.(map[string]any)
		return slices.ContainsFunc(members, func(member string) bool {
			_, found := object[member]
			return found
		})
	}
	isText := func(value any) bool {
		_, is := value.(string)
		return is
	}
	list, _ := value.([]any)
	switch {
	case r.source == fromFile:
		return false
	case key == "question":
		return !has(value, "prompt", "choices")
	case key == "subtasks":
		return !has(value, "title") &&
			!slices.ContainsFunc(list, func(item any) bool { return has(item, "title", "assigneeAgentId", "params") })
	case key == "attachments":
		return !isText(value) && !slices.ContainsFunc(list, isText)
	default:
		return key == "taskStatus" && !isText(value)
	}
}

// paths are not masked: they are for opening.
func (r *reader) paths(value any) (paths []string) {
	list, isList := value.([]any)
	if !isList && value != "" {
		list = []any{value}
	}
	for _, item := range list {
		path, _ := item.(string)
		if path == "" || len(paths) == maxPaths {
			r.refuse("attachments must be a list of at most %d paths", maxPaths)
			break
		}
		paths = append(paths, path)
	}
	return paths
}

func (r *reader) masked(value any) json.RawMessage {
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	return r.masker.JSON(encoded)
}

func (r *reader) question(value any) json.RawMessage {
	if depth(value) > maxDepth {
		r.refuse("question is nested more than %d levels deep", maxDepth)
		return nil
	}
	return r.masked(value)
}

func (r *reader) subtasks(value any) []shared.Subtask {
	list, isList := value.([]any)
	if !isList {
		r.refuse("subtasks must be a list")
	}
	var subtasks []shared.Subtask
	for i, item := range list {
		subtask := r.subtask(i, item)
		subtasks = append(subtasks, subtask)
	}
	return subtasks
}

func (r *reader) subtask(index int, item any) (subtask shared.Subtask) {
	if depth(item) > maxDepth || json.Unmarshal(r.masked(item), &subtask) != nil {
		r.refuse(
			`subtasks[%d] must be like {"title": "Check the totals"}, with strings for description, assignee and assigneeAgentId`,
			index,
		)
	}
	members, _ := item.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(members)) {
		switch strings.ToLower(key) {
		case "title", "description", "assignee", "assigneeagentid":
		case "params":
			// A parameter arrives as it was written, or not at all.
			switch written := plainJSON(members[key]); {
			case !bytes.Equal(r.masker.JSON(written), written):
				r.refuse("subtasks[%d] has a secret in its params, which all who see the task could read", index)
			case members[key] == nil:
				subtask.Params = nil
			default:
				subtask.Params = written
			}
		default:
			r.drop(fmt.Sprintf("the sub-tasks' %.100s", key),
				"a sub-task has title, description, assignee, assigneeAgentId and params")
		}
	}
	return subtask
}

// plainJSON leaves "<" and "&" as they are.
func plainJSON(value any) json.RawMessage {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // It was decoded from JSON.
	return bytes.TrimSpace(encoded.Bytes())
}

func (r *reader) status(value any) shared.TaskStatus {
	text, isText := value.(string)
	if !isText {
		r.refuse("taskStatus must be done, in_review or blocked")
	}
	return statusOf(r.masker.Text(text))
}

// checkTask keeps all of a task's fields or none, because a task that did only some would go on too early.
func (r *reader) checkTask() {
	if err := r.Result.CheckTask(); err != nil {
		r.refuse("%v", err)
	}
	if r.Invalid != "" {
		r.Result.Question, r.Result.Subtasks, r.Result.TaskStatus, r.Result.OnSubtaskFailure = nil, nil, "", ""
	}
}
