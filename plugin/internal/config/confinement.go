package config

import (
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// Confinement is the part of a config that a policy can set too.
type Confinement struct {
	// Sandbox is nil when there is none.
	Sandbox *Sandbox
	// SandboxOff is true when the config says false, which differs from saying nothing under a policy.
	SandboxOff bool
	Limits     spec.ConfigLimits
	User       string
	// Inherit is nil when the key is not set.
	Inherit *Inheritance
	// APIAccess is empty when the key is not set.
	APIAccess APIAccess
}

// APIAccess is how much of Paperclip's API a confined command may use.
type APIAccess string

// The kinds of access.
const (
	APITasks APIAccess = "tasks"
	APIFull  APIAccess = "full"
)

var (
	apiAccessType = choiceType("`\"tasks\"` or `\"full\"`", APITasks, APIFull)
	userType      = valueType[string]{"name, uid or uid:gid", typeOf("string", "integer"), scalar}
)

// IsConfined reports whether the command is kept from changing how it is run.
func (c Confinement) IsConfined() bool { return c.Sandbox != nil || c.User != "" }

// Sandbox is what a sandboxed command may reach beyond the defaults. A nil field was not set.
type Sandbox struct {
	Read, Write, Deny, ReadOnly []string
	Network                     *Network
	Home                        string
	Secrets                     Secrets
}

// Writable returns Write, with Home.
func (s Sandbox) Writable() []string {
	if s.Home == "" {
		return s.Write
	}
	return append(slices.Clip(s.Write), s.Home)
}

// PathList is one key of a Sandbox that holds paths.
type PathList struct {
	Key   string
	Paths []string
}

// PathLists returns them all.
func (s Sandbox) PathLists() []PathList {
	return []PathList{
		{"sandbox.read", s.Read},
		{"sandbox.write", s.Write},
		{"sandbox.home", []string{s.Home}},
		{"sandbox.deny", s.Deny},
		{"sandbox.readOnly", s.ReadOnly},
	}
}

func confinementKeys() table[Config] {
	sandbox := members(table[Config]{
		{
			name: "sandbox.read", fallback: "none", label: "Sandbox: also readable", input: "textarea",
			doc:   "Further paths to read and execute. As text, one on each line.",
			value: into(func(c *Config) *[]string { return &c.sandbox().Read }, pathsType),
		},
		{
			name: "sandbox.write", fallback: "none", label: "Sandbox: also writable", input: "textarea",
			doc:   "Further paths to write; a missing one is created as a directory. As text, one on each line.",
			value: into(func(c *Config) *[]string { return &c.sandbox().Write }, pathsType),
		},
		{
			name: "sandbox.readOnly", fallback: "none", label: "Sandbox: never writable", input: "textarea",
			doc:   "Paths that cannot be changed or moved, even inside a writable one. As text, one on each line.",
			value: into(func(c *Config) *[]string { return &c.sandbox().ReadOnly }, pathsType),
		},
		{
			name: "sandbox.deny", fallback: "none", label: "Sandbox: hidden", input: "textarea",
			doc:   "Paths that cannot be read, even inside a granted one. As text, one on each line.",
			value: into(func(c *Config) *[]string { return &c.sandbox().Deny }, pathsType),
		},
		{
			name:     "sandbox.home",
			fallback: "none",
			label:    "Sandbox: lasting home",
			input:    "text",
			doc:      "A directory that is the command's `HOME`, and lasts from run to run. Without it, `HOME` starts empty each time.",
			value:    into(func(c *Config) *string { return &c.sandbox().Home }, pathType),
		},
		{
			name:     "sandbox.network",
			fallback: "`[\"*\"]`",
			label:    "Sandbox: network",
			input:    "text",
			doc:      "`all`, `none`, or where to connect by TCP besides Paperclip's API, such as `db.example.com:5432, *.example.org:443, 22`. `*` is any other machine.",
			value:    into(func(c *Config) **Network { return &c.sandbox().Network }, networkType),
		},
		{
			name:     "sandbox.secrets",
			fallback: "none",
			label:    "Sandbox: keys that the command never holds",
			input:    "textarea",
			doc:      "Variables that hold only a stand-in. The real value is added to requests to their origins, which are allowed. As text, `API_KEY https://api.example.com` on each line.",
			value:    into(func(c *Config) *Secrets { return &c.sandbox().Secrets }, secretsType),
		},
	})
	sandboxObject := sandbox.object("sandbox", `true, false or an object such as {"network": "none"}`)
	limits := members(table[Config]{
		limit(spec.MemoryMB, "Memory limit (MB)", "Resident memory of all the run's processes together."),
		limit(spec.Processes, "", "Processes alive at once."),
		limit(spec.CPUSec, "CPU limit (sec)", "CPU time of all the run's processes together."),
		limit(spec.OpenFiles, "", "Open descriptors in any one process."),
		limit(spec.FileSizeMB, "", "The size of any one file that the run writes."),
		limit(spec.OutputMB, "", "Standard output and standard error together."),
	})
	return slices.Concat(table[Config]{
		{
			name:     "sandbox",
			fallback: "`false`",
			label:    "Sandbox",
			input:    "toggle",
			doc:      "Let the command read only system directories, and write only `cwd` and its own temporary files.",
			value: binding[Config]{
				"boolean or object",
				eitherOf(booleanType.schema, sandboxObject.schema),
				func(c *Config, key string, value gjson.Result) error {
					on, err := boolean(key, value)
					c.SandboxOff = err == nil && !on
					if !c.SandboxOff {
						c.sandbox()
					}
					if err != nil {
						return sandboxObject.read(c, key, value)
					}
					return nil
				},
			},
		},
	}, sandbox, table[Config]{{
		name: "limits", fallback: "none",
		doc:   "Resource limits. A run that passes one ends with `limit_exceeded`.",
		value: limits.object("limits", `an object such as {"memoryMB": 512}`),
	}}, limits, table[Config]{
		{
			name: "user", fallback: "the plugin's",
			doc:   "Run as this user. The plugin must run as root.",
			value: into(func(c *Config) *string { return &c.User }, userType),
		},
		{
			name:     "apiAccess",
			fallback: "`\"tasks\"`",
			label:    "API access when confined",
			input:    "text",
			doc:      "What a command with `sandbox`, `user` or `target` may do in Paperclip: `tasks` is reading and work on tasks, and `full` also lets it change how agents run.",
			value:    into(func(c *Config) *APIAccess { return &c.APIAccess }, apiAccessType),
		},
	})
}

func (c *Config) sandbox() *Sandbox {
	if c.Sandbox == nil {
		c.Sandbox = &Sandbox{}
	}
	return c.Sandbox
}

// expectsConfinement recognises a near miss of sandbox, and the keys with which Paperclip's other adapters confine a
// run.
func expectsConfinement(key string, value gjson.Result) bool {
	const longestCompared = 16
	if isBlank(value) || value.String() == "false" || value.Raw == "[]" {
		return false
	}
	name, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(key)), ".")
	for _, prefix := range []string{"use", "enable", "is", "run", "in", "_", "-"} {
		name = strings.TrimPrefix(name, prefix)
	}
	return strings.HasPrefix(name, "sandbox") ||
		levenshtein.Distance(name[:min(len(name), longestCompared)], "sandbox", nil) <= 2 ||
		slices.Contains([]string{"filesystemScope", "networkScope", "networkAllowlist"}, key)
}
