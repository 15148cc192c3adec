package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// taskFlags supply the task that Paperclip would.
type taskFlags struct {
	title, description string
	answer             shared.Answer
	attempt            int
	params             []string
}

func (f *taskFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.title, "task-title", "", "the task's `title`")
	flags.StringVar(&f.description, "task-description", "", "the task's description, as Markdown `text`")
	flags.StringArrayVar(&f.params, "param", nil, "a routine's variable, as `NAME=VALUE`; may be repeated")
	flags.StringVar(&f.answer.Key, "answer", "", "the `key` of the answer to the previous run's question")
	flags.StringVar(&f.answer.Text, "answer-text", "", "a typed answer, or the reason for a rejection, as `text`")
	flags.StringVar((*string)(&f.answer.Outcome), "outcome", "",
		"how a person replied: answered, accepted or rejected (default answered, with an answer)")
	flags.IntVar(&f.attempt, "attempt", 1, "the `number` of this try at the same work")
}

func (f *taskFlags) reply() (shared.Answer, error) {
	answer := f.answer
	answer.Outcome = shared.Outcome(strings.ToLower(string(answer.Outcome)))
	switch answer.Outcome {
	case shared.OutcomeAnswered, shared.OutcomeAccepted, shared.OutcomeRejected:
	case "":
		if answer != (shared.Answer{}) {
			answer.Outcome = shared.OutcomeAnswered
		}
	default:
		return answer, fmt.Errorf("--outcome is %q, but must be answered, accepted or rejected", f.answer.Outcome)
	}
	return answer, nil
}

// payload returns the parameters as a routine's trigger has them, or nil.
func (f *taskFlags) payload() (json.RawMessage, error) {
	variables := map[string]string{}
	for _, param := range f.params {
		name, value, isPair := strings.Cut(param, "=")
		_, repeated := variables[name]
		switch {
		case !isPair || name == "":
			return nil, fmt.Errorf("--param is %q, but must be NAME=VALUE", param)
		case repeated:
			return nil, fmt.Errorf("--param %s is given twice; keep one", name)
		case !utf8.ValidString(param):
			return nil, fmt.Errorf("--param %q is not UTF-8 text", name)
		}
		variables[name] = value
	}
	if len(variables) == 0 {
		return nil, nil
	}
	return json.Marshal(map[string]any{"variables": variables})
}

// issue lays the title and the description over the task of a context file, if there is one.
func (f *taskFlags) issue(fromFile json.RawMessage) json.RawMessage {
	if f.title == "" && f.description == "" {
		return fromFile
	}
	var members map[string]any
	if json.Unmarshal(fromFile, &members) != nil || members == nil {
		members = map[string]any{}
	}
	for key, value := range map[string]string{"title": f.title, "description": f.description} {
		if value != "" {
			members[key] = value
		}
	}
	encoded, _ := json.Marshal(members) // It holds only JSON values.
	return encoded
}

// listedAttachment is an attachment without its content, which has no task to go to.
type listedAttachment struct {
	*shared.Attachment
	Bytes int `json:"bytes"`
}

func listed(file *shared.Attachment) listedAttachment {
	return listedAttachment{&shared.Attachment{Name: file.Name, ContentType: file.ContentType}, len(file.Data)}
}

// reportTask passes on the lines of the closing report that say what Paperclip would do with the task.
func reportTask(result shared.Result, attachments []listedAttachment, line func(label, text string)) {
	for _, file := range attachments {
		line("attach", oneLine(fmt.Sprintf("%s (%s, %d bytes)", file.Name, file.ContentType, file.Bytes)))
	}
	if question, err := shared.ParseQuestion(result.Question); err == nil {
		line("ask", oneLine(question.Prompt))
		if len(question.Choices) == 0 {
			line("choice", "any text (--answer-text TEXT)")
		}
		for _, choice := range question.Choices {
			line("choice", oneLine(fmt.Sprintf("%s (--answer %s)", choice.Label, shellquote.Join(choice.Key))))
		}
	} else if result.Question != nil {
		line("ask", "this question cannot be asked: "+err.Error())
	}
	for _, subtask := range result.Subtasks {
		text := subtask.Title
		if assignee := cmp.Or(subtask.Assignee, subtask.AssigneeAgentID); assignee != "" {
			text += ", for " + assignee
		}
		if subtask.Params != nil {
			text += fmt.Sprintf(", with %.200s", string(subtask.Params))
		}
		line("subtask", oneLine(text))
	}
	line("status", oneLine(string(result.TaskStatus)))
}

// saver is a printer that also writes attachments to a directory, over any of the same name.
type saver struct {
	printer
	dir string
}

func (s saver) event(event shared.Event) error {
	if file := event.Attachment; file != nil {
		root, err := os.OpenRoot(s.dir) // Another adapter's names, and links that the command planted, lead nowhere else.
		if err == nil {
			err = errors.Join(root.WriteFile(filepath.Base(file.Name), file.Data, 0o666), root.Close())
		}
		if err != nil {
			return fmt.Errorf("the attachment %q could not be saved: %w", file.Name, err)
		}
	}
	return s.printer.event(event)
}
