package config

import (
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// taskFields are about the task that a run is for. Parse has package agentconfig read those that it declares.
func taskFields() (all []field) {
	for _, key := range agentconfig.TaskKeys() {
		all = append(all, field{
			key: key.Key, accepts: key.Accepts, fallback: key.Default, label: key.Label, input: key.Type, doc: key.Hint,
			read: func(*Config, string, gjson.Result) error { return nil },
		})
	}
	return append(all, field{
		key: "attachments", accepts: "list of paths or globs", fallback: "none", label: "Attachments", input: "textarea",
		doc:  "Files to attach to the task when the run ends. As text, one on each line.",
		read: into(func(c *Config) *[]string { return &c.Attachments }, List),
	}, field{
		key: "taskOnStdin", accepts: "boolean", fallback: "`false`", label: "Send the task to standard input", input: "toggle",
		doc:  "Send the task's text to standard input, after any `stdin`.",
		read: into(func(c *Config) *bool { return &c.TaskOnStdin }, boolean),
	})
}
