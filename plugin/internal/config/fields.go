package config

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// members prepares the keys of a nested object. Each can be set inside the object, or with a dot as a flat form writes
// it, but not in both ways.
func members(keys table[Config]) table[Config] {
	for i, k := range keys {
		keys[i].value.read = func(c *Config, path string, value gjson.Result) error {
			if slices.Contains(c.membersSet, k.name) {
				group, member, _ := strings.Cut(k.name, ".")
				return fmt.Errorf(
					`%s is set twice, as "%[1]s" and as "%s" inside %s; keep one (Paperclip's form shows only the first)`, k.name,
					member, group)
			}
			c.membersSet = append(c.membersSet, k.name)
			return k.value.read(c, path, value)
		}
	}
	return keys
}

var commandKeys = table[Config]{
	{
		name: "commandLine", fallback: "none", label: "Command line", input: "textarea",
		doc:   "The program and its arguments in one, split as `args` is unless `shell` is set. Set this or `command`.",
		value: into(func(c *Config) *string { return &c.commandLine }, textType),
	},
	{
		name: "command", fallback: "required without `commandLine`", label: "Command", input: "text",
		doc:   "The program to run, looked up with the run's own `PATH` and `cwd`.",
		value: into(func(c *Config) *string { return &c.Command }, textType),
	},
	{
		name: "args", fallback: "none", label: "Arguments", input: "textarea",
		doc:   "Passed literally. A string is split into shell words: quotes group, and nothing is expanded.",
		value: into(func(c *Config) *[]string { return &c.Args }, wordsType),
	},
	{
		name: "extraArgs", fallback: "none",
		doc:   "Appended to `args`. Paperclip's form writes this key.",
		value: into(func(c *Config) *[]string { return &c.ExtraArgs }, wordsType),
	},
	{
		name:     "shell",
		fallback: "`false`",
		label:    "Run as a shell line",
		input:    "toggle",
		doc:      "Run `command` as a line of `sh`, with the arguments as its `$1`, `$2` and so on. Or name `bash`, or on Windows `pwsh` or `cmd`.",
		value:    into(func(c *Config) *Shell { return &c.Shell }, shellType),
	},
	{
		name: "cwd", fallback: "the base directory", label: "Working directory", input: "text",
		doc:   "Created if missing. A relative path starts at Paperclip's workspace, or at the config file's folder.",
		value: into(func(c *Config) *string { return &c.Cwd }, textType),
	},
	{
		name: "env", fallback: "none",
		doc: "Variables to set. A value is a string, number, boolean, `plain` object or `secret_ref` object.",
		value: binding[Config]{"object", envSchema, func(c *Config, key string, value gjson.Result) error {
			env, err := variables(key, value)
			maps.Copy(env, c.Env)
			c.Env = env
			return err
		}},
	},
	{
		name:     "inheritEnv",
		fallback: "`true`, unless confined",
		doc:      "Which of the host's variables pass: all, only the basic ones, or those and the listed names and globs. With `sandbox` or `user`, the default is the basic ones and those that name a path which the command can read.",
		value:    into(func(c *Config) **Inheritance { return &c.Inherit }, inheritanceType),
	},
	{
		name: "stdin", fallback: "the null device", label: "Standard input", input: "textarea",
		doc:   "Text for the command to read.",
		value: into(func(c *Config) *string { return &c.Stdin }, anyTextType),
	},
	{
		name:     "tty",
		fallback: "`false`",
		label:    "Run on a terminal",
		input:    "toggle",
		doc:      "Give the command a pseudo-terminal, for a program that buffers its output or will not run without one. Not on Windows.",
		value:    into(func(c *Config) *bool { return &c.TTY }, booleanType),
	},
	{
		name: "graceSec", fallback: "15", label: "Grace period (sec)", input: "number",
		doc:   "The time between the stop signal and SIGKILL. 0 kills at once.",
		value: into(func(c *Config) *time.Duration { return &c.Grace }, secondsType),
	},
	{
		name:     "stopSignal",
		fallback: "`\"SIGTERM\"`",
		label:    "Stop signal",
		input:    "text",
		doc:      "What a timeout or a cancel sends first: `SIGTERM`, `SIGINT`, `SIGHUP`, `SIGQUIT`, `SIGUSR1` or `SIGUSR2`. Windows always sends Ctrl-Break.",
		value:    into(func(c *Config) *string { return &c.StopSignal }, signalType),
	},
	{
		name: "idleTimeoutSec", fallback: "0", label: "Idle timeout (sec)", input: "number",
		doc:   "Stop the run after this long without output. 0 means never.",
		value: into(func(c *Config) *time.Duration { return &c.IdleTimeout }, secondsType),
	},
	{
		name: "captureBytes", fallback: "24576",
		doc:   "How much of the end of each stream the result keeps. The log is always whole.",
		value: into(func(c *Config) *int { return &c.CaptureBytes }, wholeType(0, maxCaptureBytes)),
	},
	{
		name: "resultFrom", fallback: "`\"auto\"`",
		doc:   "With `file`, only the result file counts, and no JSON on stdout is taken for a result.",
		value: into(func(c *Config) *string { return &c.resultFrom }, choiceType("`\"auto\"` or `\"file\"`", "auto", "file")),
	},
}

// taskKeys are about the task that a run is for. Parse has package agentconfig read those that it declares, because a
// host needs them too.
func taskKeys() (all table[Config]) {
	schemas := map[string]Node{
		secondsType.accepts: secondsType.schema,
		booleanType.accepts: booleanType.schema,
		"list of globs":     textsSchema,
		"object": eitherOf(objectOf(map[string]Node{
			"attempts": wholeType(1, 100).schema, "delaySec": secondsType.schema, "on": textsSchema,
		}), textSchema),
		"list of modes": eitherOf(listOf(enumOf("standard", "ask", "planning", "skill_test")), textSchema),
		"list of wakes": eitherOf(listOf(enumOf("task", "comment", "timer", "manual")), textSchema),
	}
	for _, k := range agentconfig.TaskKeys() {
		all = append(all, key[Config]{
			name: k.Key, fallback: k.Default, label: k.Label, input: k.Type, doc: k.Hint,
			value: binding[Config]{k.Accepts, schemas[k.Accepts], func(*Config, string, gjson.Result) error { return nil }},
		})
	}
	return append(all, table[Config]{{
		name: "attachments", fallback: "none", label: "Attachments", input: "textarea",
		doc:   "Files to attach to the task when the run ends. As text, one on each line.",
		value: into(func(c *Config) *[]string { return &c.Attachments }, globsType),
	}, {
		name: "taskOnStdin", fallback: "`false`", label: "Send the task to standard input", input: "toggle",
		doc:   "Send the task's text to standard input, after any `stdin`.",
		value: into(func(c *Config) *bool { return &c.TaskOnStdin }, booleanType),
	}}...)
}

var placementKeys = table[Config]{{
	name: "target", fallback: "this machine", label: "Target", input: "text",
	doc:   "The machine or cluster to run on, as the operator's `targets.json` names it.",
	value: into(func(c *Config) *string { return &c.Target }, nameType),
}, {
	name: "files", fallback: "none", label: "Files for the target", input: "textarea",
	doc:   "What to copy to the working directory there before the run. As text, one on each line.",
	value: into(func(c *Config) *[]string { return &c.Files }, globsType),
}, {
	name: "filesFrom", fallback: "the base directory", label: "Files for the target start at", input: "text",
	doc:   "The directory on this machine that `files` start at.",
	value: into(func(c *Config) *string { return &c.FilesFrom }, pathType),
}}

// sections are the manual's.
var sections = []struct {
	title string
	keys  table[Config]
}{
	{"The command", commandKeys},
	{"Its timeout and its task", taskKeys()},
	{"Billing", billingKeys()},
	{"Other machines", placementKeys},
	{"Confinement", confinementKeys()},
}

var configKeys = func() (all table[Config]) {
	for _, section := range sections {
		all = append(all, section.keys...)
	}
	return all
}()

// configKeysByFolded finds a key in any spelling.
var configKeysByFolded = sync.OnceValue(func() map[string]*key[Config] {
	all := map[string]*key[Config]{}
	for i, k := range configKeys {
		all[agentconfig.Fold(k.name)] = &configKeys[i]
	}
	return all
})

// FormFields lists the keys that a form can offer.
func FormFields() []shared.Field {
	var offered []shared.Field
	for _, k := range configKeys {
		if k.input != "" {
			offered = append(offered, shared.Field{
				Key: k.name, Label: k.label, Type: k.input, Hint: strings.ReplaceAll(k.doc, "`", ""), Required: k.name == "command",
			})
		}
	}
	return offered
}

// Table documents every key, in Markdown.
func Table() string {
	var table strings.Builder
	for _, section := range sections {
		fmt.Fprintf(&table, "### %s\n\n| Key | Accepts | Default | Meaning |\n|---|---|---|---|\n", section.title)
		for _, k := range section.keys {
			fmt.Fprintf(&table, "| `%s` | %s | %s | %s |\n", k.name, k.value.accepts, k.fallback, k.doc)
		}
		table.WriteString("\n")
	}
	return table.String()
}

func limit(name, label, doc string) key[Config] {
	f := key[Config]{name: "limits." + name, fallback: "none", label: label, doc: doc}
	f.value.accepts, f.value.schema = "number", typeOf("number").with("exclusiveMinimum", 0)
	if label != "" {
		f.input = "text" // A number input cannot be left empty.
	}
	f.value.read = func(c *Config, key string, value gjson.Result) error {
		amount, ok := number(value)
		if counted := name == spec.Processes || name == spec.OpenFiles; counted && amount != math.Trunc(amount) {
			return wrong(key, value, "a whole number")
		}
		if !ok || amount <= 0 || amount > math.MaxInt32 {
			return wrong(key, value, "a number above 0 and at most 2147483647, or left out for no limit")
		}
		if c.Limits == nil {
			c.Limits = spec.ConfigLimits{}
		}
		c.Limits[name] = amount
		return nil
	}
	return f
}
