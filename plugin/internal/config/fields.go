package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// field is one config key: how it is read, documented and offered in a form.
type field struct {
	key, accepts, fallback, doc string
	// label and input describe the form field. A key without an input is not offered.
	label, input string
	read         func(c *Config, key string, value gjson.Result) error
}

// into reads a key with parse and stores it where target points.
func into[T any](target func(*Config) *T, parse func(string, gjson.Result) (T, error)) func(*Config, string, gjson.Result) error {
	return func(c *Config, key string, value gjson.Result) (err error) {
		*target(c), err = parse(key, value)
		return err
	}
}

func (f field) set(c *Config, value gjson.Result) error {
	if IsBlank(value) {
		return nil
	}
	if strings.Contains(f.key, ".") {
		if slices.Contains(c.membersSet, f.key) {
			group, member, _ := strings.Cut(f.key, ".")
			return fmt.Errorf(`%s is set twice, as "%[1]s" and as "%s" inside %s; keep one (Paperclip's form shows only the first)`, f.key, member, group)
		}
		c.membersSet = append(c.membersSet, f.key)
	}
	return f.read(c, f.key, value)
}

var runFields = []field{
	{
		key: "commandLine", accepts: "string", fallback: "none", label: "Command line", input: "textarea",
		doc:  "The program and its arguments in one, split as `args` is unless `shell` is set. Set this or `command`.",
		read: into(func(c *Config) *string { return &c.commandLine }, Text),
	}, {
		key: "command", accepts: "string", fallback: "required without `commandLine`", label: "Command", input: "text",
		doc:  "The program to run, looked up with the run's own `PATH` and `cwd`.",
		read: into(func(c *Config) *string { return &c.Command }, Text),
	}, {
		key: "args", accepts: "array or string", fallback: "none", label: "Arguments", input: "textarea",
		doc:  "Passed literally. A string is split into shell words: quotes group, and nothing is expanded.",
		read: into(func(c *Config) *[]string { return &c.Args }, words),
	}, {
		key: "extraArgs", accepts: "array or string", fallback: "none",
		doc:  "Appended to `args`. Paperclip's form writes this key.",
		read: into(func(c *Config) *[]string { return &c.ExtraArgs }, words),
	}, {
		key: "shell", accepts: "boolean or name", fallback: "`false`", label: "Run as a shell line", input: "toggle",
		doc:  "Run `command` as a line of `sh`, with the arguments as its `$1`, `$2` and so on. Or name `bash`, or on Windows `pwsh` or `cmd`.",
		read: into(func(c *Config) *Shell { return &c.Shell }, shell),
	}, {
		key: "cwd", accepts: "string", fallback: "the base directory", label: "Working directory", input: "text",
		doc:  "Created if missing. A relative path starts at Paperclip's workspace, or at the config file's folder.",
		read: into(func(c *Config) *string { return &c.Cwd }, Text),
	}, {
		key: "env", accepts: "object", fallback: "none",
		doc: "Variables to set. A value is a string, number, boolean, `plain` object or `secret_ref` object.",
		read: func(c *Config, key string, value gjson.Result) error {
			env, err := variables(key, value)
			maps.Copy(env, c.Env)
			c.Env = env
			return err
		},
	}, {
		key: "inheritEnv", accepts: "boolean or list", fallback: "`true`, unless confined",
		doc:  "Which of the host's variables pass: all, only the basic ones, or those and the listed names and globs. With `sandbox` or `user`, the default is the basic ones and those that name a path which the command can read.",
		read: into(func(c *Config) **Inheritance { return &c.Inherit }, inheritance),
	}, {
		key: "stdin", accepts: "string", fallback: "the null device", label: "Standard input", input: "textarea",
		doc:  "Text for the command to read.",
		read: into(func(c *Config) *string { return &c.Stdin }, anyText),
	}, {
		key: "tty", accepts: "boolean", fallback: "`false`", label: "Run on a terminal", input: "toggle",
		doc:  "Give the command a pseudo-terminal, for a program that buffers its output or will not run without one. Not on Windows.",
		read: into(func(c *Config) *bool { return &c.TTY }, boolean),
	}, {
		key: "graceSec", accepts: "seconds", fallback: "15", label: "Grace period (sec)", input: "number",
		doc:  "The time between the stop signal and SIGKILL. 0 kills at once.",
		read: into(func(c *Config) *time.Duration { return &c.Grace }, Seconds),
	}, {
		key: "stopSignal", accepts: "signal name", fallback: "`\"SIGTERM\"`", label: "Stop signal", input: "text",
		doc:  "What a timeout or a cancel sends first: `SIGTERM`, `SIGINT`, `SIGHUP`, `SIGQUIT`, `SIGUSR1` or `SIGUSR2`. Windows always sends Ctrl-Break.",
		read: into(func(c *Config) *string { return &c.StopSignal }, stopSignal),
	}, {
		key: "idleTimeoutSec", accepts: "seconds", fallback: "0", label: "Idle timeout (sec)", input: "number",
		doc:  "Stop the run after this long without output. 0 means never.",
		read: into(func(c *Config) *time.Duration { return &c.IdleTimeout }, Seconds),
	}, {
		key: "captureBytes", accepts: "0 to 4194304", fallback: "24576",
		doc: "How much of the end of each stream the result keeps. The log is always whole.",
		read: into(func(c *Config) *int { return &c.CaptureBytes }, func(key string, value gjson.Result) (int, error) {
			return Whole(key, value, 0, maxCaptureBytes)
		}),
	}, {
		key: "resultFrom", accepts: "`\"auto\"` or `\"file\"`", fallback: "`\"auto\"`",
		doc: "With `file`, only the result file counts, and no JSON on stdout is taken for a result.",
		read: into(func(c *Config) *bool { return &c.ResultFromFileOnly }, func(key string, value gjson.Result) (bool, error) {
			source := strings.ToLower(value.Str)
			if source != "auto" && source != "file" {
				return false, wrong(key, value, `"auto" or "file"`)
			}
			return source == "file", nil
		}),
	},
}

// sections are the manual's.
var sections = []struct {
	title  string
	fields []field
}{
	{"The command", runFields},
	{"Its timeout and its task", taskFields()},
	{"Billing", agentFields()},
	{"Other machines", placementFields},
	{"Confinement", confinementFields()},
}

var fields = func() (all []field) {
	for _, section := range sections {
		all = append(all, section.fields...)
	}
	return all
}()

var indexByFolded = sync.OnceValue(func() map[string]int {
	all := map[string]int{}
	for i, f := range fields {
		all[agentconfig.Fold(f.key)] = i
	}
	return all
})

// indexOf takes a key in any spelling, and returns -1 for an unknown one.
func indexOf(key string) int {
	if index, isKnown := indexByFolded()[agentconfig.Fold(key)]; isKnown {
		return index
	}
	return -1
}

func keys() []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.key
	}
	return names
}

// FormFields lists the keys that a form can offer.
func FormFields() []shared.Field {
	var offered []shared.Field
	for _, f := range fields {
		if f.input != "" {
			offered = append(offered, shared.Field{
				Key: f.key, Label: f.label, Type: f.input, Hint: strings.ReplaceAll(f.doc, "`", ""), Required: f.key == "command",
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
		for _, f := range section.fields {
			fmt.Fprintf(&table, "| `%s` | %s | %s | %s |\n", f.key, f.accepts, f.fallback, f.doc)
		}
		table.WriteString("\n")
	}
	return table.String()
}
