package config

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// taskFields are about the task that a run is for. The Paperclip host acts on those that store nothing here.
var taskFields = []field{
	{
		key: "closeIssueOnSuccess", accepts: "boolean", fallback: "`false`", label: "Close the task on success", input: "toggle",
		doc:  "Mark the Paperclip task done after a successful run, if it is still in progress with nothing pending.",
		read: into(func(*Config) *bool { return new(bool) }, boolean),
	}, {
		key: "runOn", accepts: "list of wakes", fallback: "all", label: "Run on", input: "text",
		doc:  "The wakes that start the command: any of `task`, `comment`, `timer` and `manual`. As text, with commas between.",
		read: checkWakes,
	}, {
		key: "safeToRepeat", accepts: "boolean", fallback: "`false`", label: "Safe to repeat", input: "toggle",
		doc:  "A second attempt does no harm. A failure then puts no hold on the task, and exit status 75 is retried.",
		read: into(func(*Config) *bool { return new(bool) }, boolean),
	}, {
		key: "surviveRestart", accepts: "boolean", fallback: "`false`", label: "Survive a restart", input: "toggle",
		doc:  "Keep the run going when Paperclip stops, and deliver its result when Paperclip is back. Needs `timeoutSec`.",
		read: into(func(c *Config) *bool { return &c.SurviveRestart }, boolean),
	}, {
		key: "attachments", accepts: "list of paths or globs", fallback: "none", label: "Attachments", input: "textarea",
		doc:  "Files to attach to the task when the run ends. As text, one on each line.",
		read: into(func(c *Config) *[]string { return &c.Attachments }, List),
	}, {
		key: "taskOnStdin", accepts: "boolean", fallback: "`false`", label: "Send the task to standard input", input: "toggle",
		doc:  "Send the task's text to standard input, after any `stdin`.",
		read: into(func(c *Config) *bool { return &c.TaskOnStdin }, boolean),
	},
}

func checkWakes(_ *Config, key string, value gjson.Result) error {
	items, err := List(key, value)
	for wake := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(items, " "), ",", " ")) {
		if !slices.Contains([]string{"task", "comment", "timer", "manual"}, wake) {
			return wrong(key, value, "a list of task, comment, timer and manual")
		}
	}
	return err
}
