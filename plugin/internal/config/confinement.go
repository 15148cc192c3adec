package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

// Confinement is the part of a config that a policy can set too.
type Confinement struct {
	// Sandbox is nil when there is none.
	Sandbox *Sandbox
	// SandboxOff is true when the config says false, which differs from saying nothing under a policy.
	SandboxOff bool
	Limits     Limits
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

func apiAccess(key string, value gjson.Result) (APIAccess, error) {
	if access := APIAccess(strings.ToLower(value.Str)); access == APITasks || access == APIFull {
		return access, nil
	}
	return "", wrong(key, value, `"tasks" or "full"`)
}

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
	return []PathList{{"sandbox.read", s.Read}, {"sandbox.write", s.Write}, {"sandbox.home", []string{s.Home}}, {"sandbox.deny", s.Deny}, {"sandbox.readOnly", s.ReadOnly}}
}

// confinementFields declares the nested keys with a dot, which is also how a flat form writes them.
func confinementFields() []field {
	sandbox := fieldGroup{"sandbox", `true, false or an object such as {"network": "none"}`, []field{{
		key: "sandbox.read", accepts: "list of paths", fallback: "none", label: "Sandbox: also readable", input: "textarea",
		doc:  "Further paths to read and execute. As text, one on each line.",
		read: into(func(c *Config) *[]string { return &c.sandbox().Read }, List),
	}, {
		key: "sandbox.write", accepts: "list of paths", fallback: "none", label: "Sandbox: also writable", input: "textarea",
		doc:  "Further paths to write; a missing one is created as a directory. As text, one on each line.",
		read: into(func(c *Config) *[]string { return &c.sandbox().Write }, List),
	}, {
		key: "sandbox.readOnly", accepts: "list of paths", fallback: "none", label: "Sandbox: never writable", input: "textarea",
		doc:  "Paths that cannot be changed or moved, even inside a writable one. As text, one on each line.",
		read: into(func(c *Config) *[]string { return &c.sandbox().ReadOnly }, List),
	}, {
		key: "sandbox.deny", accepts: "list of paths", fallback: "none", label: "Sandbox: hidden", input: "textarea",
		doc:  "Paths that cannot be read, even inside a granted one. As text, one on each line.",
		read: into(func(c *Config) *[]string { return &c.sandbox().Deny }, List),
	}, {
		key: "sandbox.home", accepts: "path", fallback: "none", label: "Sandbox: lasting home", input: "text",
		doc:  "A directory that is the command's `HOME`, and lasts from run to run. Without it, `HOME` starts empty each time.",
		read: into(func(c *Config) *string { return &c.sandbox().Home }, Text),
	}, {
		key: "sandbox.network", accepts: "`\"all\"`, `\"none\"` or a list", fallback: "`[\"*\"]`", label: "Sandbox: network", input: "text",
		doc:  "`all`, `none`, or where to connect by TCP besides Paperclip's API, such as `db.example.com:5432, *.example.org:443, 22`. `*` is any other machine.",
		read: into(func(c *Config) **Network { return &c.sandbox().Network }, network),
	}, {
		key: "sandbox.secrets", accepts: "object of origin lists", fallback: "none", label: "Sandbox: keys that the command never holds", input: "textarea",
		doc:  "Variables that hold only a stand-in. The real value is added to requests to their origins, which are allowed. As text, `API_KEY https://api.example.com` on each line.",
		read: into(func(c *Config) *Secrets { return &c.sandbox().Secrets }, secrets),
	}}}
	limits := fieldGroup{"limits", `an object such as {"memoryMB": 512}`, []field{
		limit(MemoryMB, "Memory limit (MB)", "Resident memory of all the run's processes together."),
		limit(Processes, "", "Processes alive at once."),
		limit(CPUSec, "CPU limit (sec)", "CPU time of all the run's processes together."),
		limit(OpenFiles, "", "Open descriptors in any one process."),
		limit(FileSizeMB, "", "The size of any one file that the run writes."),
		limit(OutputMB, "", "Standard output and standard error together."),
	}}
	return slices.Concat([]field{{
		key: "sandbox", accepts: "boolean or object", fallback: "`false`", label: "Sandbox", input: "toggle",
		doc: "Let the command read only system directories, and write only `cwd` and its own temporary files.",
		read: func(c *Config, key string, value gjson.Result) error {
			on, err := boolean(key, value)
			c.SandboxOff = err == nil && !on
			if !c.SandboxOff {
				c.sandbox()
			}
			if err != nil {
				return sandbox.read(c, value)
			}
			return nil
		},
	}}, sandbox.members, []field{{
		key: "limits", accepts: "object", fallback: "none",
		doc:  "Resource limits. A run that passes one ends with `limit_exceeded`.",
		read: func(c *Config, _ string, value gjson.Result) error { return limits.read(c, value) },
	}}, limits.members, []field{{
		key: "user", accepts: "name, uid or uid:gid", fallback: "the plugin's",
		doc:  "Run as this user. The plugin must run as root.",
		read: into(func(c *Config) *string { return &c.User }, scalar),
	}, {
		key: "apiAccess", accepts: "`\"tasks\"` or `\"full\"`", fallback: "`\"tasks\"`", label: "API access when confined", input: "text",
		doc:  "What a command with `sandbox`, `user` or `target` may do in Paperclip: `tasks` is reading and work on tasks, and `full` also lets it change how agents run.",
		read: into(func(c *Config) *APIAccess { return &c.APIAccess }, apiAccess),
	}})
}

// ReadConfinement reads the value of "sandbox", "limits", "user", "apiAccess" or "inheritEnv" as a config would.
func ReadConfinement(target *Confinement, key string, value gjson.Result) error {
	holder := Config{Confinement: *target}
	err := fields[slices.Index(keys(), key)].set(&holder, value)
	*target = holder.Confinement
	return err
}

func (c *Config) sandbox() *Sandbox {
	if c.Sandbox == nil {
		c.Sandbox = &Sandbox{}
	}
	return c.Sandbox
}

// fieldGroup is an object whose keys must all be known: a misspelt one would silently confine less.
type fieldGroup struct {
	key, wanted string
	members     []field
}

func (g fieldGroup) read(c *Config, object gjson.Result) error {
	if !object.IsObject() {
		return wrong(g.key, object, g.wanted)
	}
	names := make([]string, len(g.members))
	for i, member := range g.members {
		names[i] = strings.TrimPrefix(member.key, g.key+".")
	}
	var seen []int
	for name, value := range object.ForEach {
		index := slices.Index(names, agentconfig.Spelling(name.Str, names))
		if index < 0 {
			return fmt.Errorf("%s has the %w; it takes %s", g.key, UnknownKey(name.Str, names), strings.Join(names, ", "))
		}
		if slices.Contains(seen, index) {
			return fmt.Errorf("%s is set twice; keep one", g.members[index].key)
		}
		seen = append(seen, index)
		if err := g.members[index].set(c, value); err != nil {
			return err
		}
	}
	return nil
}

// expectsConfinement recognises a near miss of sandbox, and the keys with which Paperclip's other adapters confine a run.
func expectsConfinement(key string, value gjson.Result) bool {
	const longestCompared = 16
	if IsBlank(value) || value.String() == "false" || value.Raw == "[]" {
		return false
	}
	name, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(key)), ".")
	for _, prefix := range []string{"use", "enable", "is", "run", "in", "_", "-"} {
		name = strings.TrimPrefix(name, prefix)
	}
	return strings.HasPrefix(name, "sandbox") || levenshtein.Distance(name[:min(len(name), longestCompared)], "sandbox", nil) <= 2 ||
		slices.Contains([]string{"filesystemScope", "networkScope", "networkAllowlist"}, key)
}
