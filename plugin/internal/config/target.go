package config

import (
	"strings"

	"github.com/tidwall/gjson"
)

// Local is the target that stands for this machine.
const Local = "local"

// Placement is where a command runs.
type Placement struct {
	// Target is empty when the key is not set.
	Target    string
	Files     []string
	FilesFrom string
}

var placementFields = []field{{
	key: "target", accepts: "name", fallback: "this machine", label: "Target", input: "text",
	doc: "The machine or cluster to run on, as the operator's `targets.json` names it.",
	read: into(func(c *Config) *string { return &c.Target }, func(key string, value gjson.Result) (string, error) {
		name, err := Text(key, value)
		return strings.TrimSpace(name), err
	}),
}, {
	key: "files", accepts: "list of paths or globs", fallback: "none", label: "Files for the target", input: "textarea",
	doc:  "What to copy to the working directory there before the run. As text, one on each line.",
	read: into(func(c *Config) *[]string { return &c.Files }, List),
}, {
	key: "filesFrom", accepts: "path", fallback: "the base directory", label: "Files for the target start at", input: "text",
	doc:  "The directory on this machine that `files` start at.",
	read: into(func(c *Config) *string { return &c.FilesFrom }, Text),
}}
