package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip/internal/client"
)

// Subtask is one that a task waits for.
type Subtask struct {
	client.Summary
	IsDeleted bool
	// IsStuck is true when it is blocked, and not because its last run left it waiting for something.
	IsStuck bool
	// Cause and IsHeld are known only for the first few that are stuck. Cause is from its last run.
	Cause  string
	IsHeld bool
}

// MostNamed is how many sub-tasks of each kind a comment names.
const MostNamed = 20

// IsUnderWay reports whether the sub-task can end without anyone's help.
func (s Subtask) IsUnderWay() bool { return !client.HasEnded(s.Status) && !s.IsStuck }

// stopsJoin reports whether the parent must be told of the sub-task.
func (s Subtask) stopsJoin(continues bool) bool {
	return s.IsStuck || s.Status == client.Cancelled && !continues
}

// News has an entry for each thing about the sub-tasks that their parent must be woken for: one that cannot go on, and
// the moment when none is under way. An entry stays the same until a person or a run changes that sub-task.
func News(subtasks []Subtask, continues bool) (entries []string) {
	ended := 0
	for _, subtask := range subtasks {
		if subtask.stopsJoin(continues) {
			entries = append(entries, subtask.entry())
		}
		if subtask.Status == client.Done || subtask.Status == client.Cancelled && continues {
			ended++
		}
	}
	if len(subtasks) > 0 && !slices.ContainsFunc(subtasks, Subtask.IsUnderWay) {
		entries = append(entries, fmt.Sprintf("none under way, %d of %d ended", ended, len(subtasks)))
	}
	return entries
}

func (s Subtask) entry() string {
	return fmt.Sprint(s.ID, " ", s.Status, " ", s.BlockedTransitionAt.Unix())
}

// obstacle says why the sub-task cannot go on.
func (s Subtask) obstacle() string {
	name := fmt.Sprintf("%s (%.100s)", s.Identifier, s.Title)
	cause := strings.Join(strings.Fields(fmt.Sprintf("%.300s", s.Cause)), " ")
	if cause != "" {
		cause = ": " + strings.TrimSuffix(cause, ".")
	}
	switch {
	case s.IsDeleted:
		return "One was deleted, so this task cannot join. When the others have ended, move it to Todo to start over."
	case s.Status == client.Cancelled:
		return name + " is cancelled."
	case s.IsHeld:
		return fmt.Sprintf("%s is blocked%s. Paperclip holds it.", name, cause)
	default:
		return fmt.Sprintf("%s is blocked%s.", name, cause)
	}
}

// aboutSubtasks says what the task still waits for.
func (s situation) aboutSubtasks() string {
	var obstacles, open []string
	for _, subtask := range s.Subtasks {
		if subtask.stopsJoin(s.State.Continues) {
			obstacles = append(obstacles, subtask.obstacle())
		} else if subtask.IsUnderWay() {
			open = append(open, subtask.Identifier)
		}
	}
	until := "they are. To go on without one, mark that done"
	if s.State.Continues {
		until = "each is done, has failed or is cancelled"
	}
	text := fmt.Sprintf("Nothing was run: %d of this task's %d sub-tasks are not done. It goes on when %s.",
		len(s.Subtasks)-s.countSubtasks(client.Done), len(s.Subtasks), until)
	if len(open) > 0 {
		text += "\n\nStill under way: " + strings.Join(firstFew(open), ", ") + "."
	}
	if len(obstacles) > 0 {
		text += "\n\n- " + strings.Join(firstFew(obstacles), "\n- ")
	}
	return text
}

func firstFew(items []string) []string {
	if len(items) <= MostNamed {
		return items
	}
	return append(items[:MostNamed], fmt.Sprint(len(items)-MostNamed, " more"))
}
