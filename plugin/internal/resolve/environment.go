package resolve

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
)

// scratchVariables point at temporary directories that a sandbox or another user cannot write.
var scratchVariables = []string{
	"TMP", "TEMP", "PAPERCLIP_TMPDIR", "PAPERCLIP_SCRATCH_DIR", "PAPERCLIP_RUN_SCRATCH_DIR", "PAPERCLIP_TASK_SCRATCH_DIR",
}

// environment is a command's variables. A step that changes it works on a clone.
type environment struct {
	values map[string]string
	// own names those set for this run rather than inherited.
	own map[string]bool
	// optional names those to leave out when the system cannot take them.
	optional []string
}

func (e environment) clone() environment {
	return environment{maps.Clone(e.values), maps.Clone(e.own), e.optional}
}

func (e environment) set(name, value string) {
	name = canonical(name)
	e.values[name], e.own[name] = value, true
}

func (e environment) ownValues() map[string]string {
	own := make(map[string]string, len(e.own))
	for name := range e.own {
		if value, set := e.values[name]; set {
			own[name] = value
		}
	}
	return own
}

// inheritedSecrets names the host's variables that pass and look like credentials.
func (e environment) inheritedSecrets() (names []string) {
	for name, value := range e.values {
		if !e.own[name] && (mask.LooksSecret(name, value) || mask.New().WithGuesses(maps.All(map[string]string{name: value})).Text(value) != value) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// onTerminal sets what programs expect of a terminal, and keeps them from waiting in a pager.
func (e environment) onTerminal() environment {
	e = e.clone()
	for name, value := range map[string]string{"TERM": "xterm-256color", "PAGER": "cat", "GIT_PAGER": "cat"} {
		if !e.own[name] {
			e.set(name, value)
		}
	}
	return e
}

// list spells the variables for exec.
func (e environment) list() []string {
	list := make([]string, 0, len(e.values))
	for name, value := range e.values {
		list = append(list, name+"="+value)
	}
	slices.Sort(list)
	return list
}

// layerEnvironment takes the layers in rising precedence. temp is empty if the run uses the host's temporary directory.
func layerEnvironment(inherited inheritance, configured map[string]string, run runEnv, temp string) environment {
	env := environment{values: maps.Clone(inherited.values), own: make(map[string]bool, 32)}
	for name, value := range configured {
		if name != "PAPERCLIP_API_KEY" {
			env.set(name, value)
		}
	}
	env.values["PATH"] = cmp.Or(env.values["PATH"], defaultPath)
	for name, value := range run.optional {
		env.set(name, value)
		env.optional = append(env.optional, name)
	}
	for name, value := range run.required {
		env.set(name, value)
	}
	if temp != "" {
		env.set("TMPDIR", temp)
		for _, name := range scratchVariables {
			if _, set := env.values[name]; set {
				env.set(name, temp)
			}
		}
	}
	return env
}

// configuredVariables returns the config's env. For a confined run it leaves out the git and gh wrappers that Paperclip
// can put there: they lie in the server's temporary directory, out of reach, and a policy cannot tell them from a
// config's imitation.
func configuredVariables(cfg config.Config, pol config.Policy, user *process.User) map[string]string {
	if cfg.Sandbox == nil && !pol.ListsCommands() && user == nil {
		return cfg.Env
	}
	return withoutLauncher(cfg.Env)
}

func withoutLauncher(env map[string]string) map[string]string {
	dir := env["PAPERCLIP_GITHUB_LAUNCHER_DIR"]
	if dir == "" {
		return env
	}
	env = maps.Clone(env)
	if rest, found := strings.CutPrefix(env["PATH"], dir+string(filepath.ListSeparator)); found {
		env["PATH"] = rest
	}
	for _, name := range []string{"BASH_ENV", "ZDOTDIR", "GH_CONFIG_DIR", "PAPERCLIP_GITHUB_LAUNCHER_DIR"} {
		if strings.HasPrefix(env[name], dir) {
			delete(env, name)
		}
	}
	return env
}
