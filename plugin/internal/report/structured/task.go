package structured

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const maxSubtasks = 25

var taskStatuses = []string{string(shared.TaskDone), string(shared.TaskInReview), string(shared.TaskBlocked)}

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
		return slices.Contains(taskStatuses, value.Str)
	default:
		return false
	}
}

// paths are not masked: they are for opening.
func (r *reader) paths(key string, value any) (paths []string) {
	if path, isOne := value.(string); isOne {
		value = []any{path}
	}
	const most = 100
	for _, item := range typed[[]any](r, key, value, "a list of paths") {
		path, _ := item.(string)
		if path == "" || len(paths) == most {
			r.drop("the rest of "+key, fmt.Sprintf("it must be a list of at most %d paths", most))
			break
		}
		paths = append(paths, path)
	}
	return paths
}

// subtasks takes all or none, because a task that waited for only some would go on too early.
func (r *reader) subtasks(key string, value any) (subtasks []shared.Subtask) {
	if value == nil {
		return nil
	}
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	err := json.Unmarshal(r.masker.JSON(encoded), &subtasks)
	if err != nil || len(subtasks) > maxSubtasks || slices.ContainsFunc(subtasks, func(s shared.Subtask) bool { return strings.TrimSpace(s.Title) == "" }) {
		r.drop(key, fmt.Sprintf("it must be a list of at most %d objects, each with a title", maxSubtasks))
		return nil
	}
	return subtasks
}
