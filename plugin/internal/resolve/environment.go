package resolve

import (
	"cmp"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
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
		if !e.own[name] &&
			(mask.LooksSecret(name, value) || mask.New().WithGuesses(maps.All(map[string]string{name: value})).Text(value) != value) {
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

var (
	// basicVariables pass even when inheritEnv is false.
	basicVariables = append([]string{"PATH", "HOME", "USER", "LANG", "LC_*", "TZ", "TMPDIR"},
		map[string][]string{"windows": {
			"TEMP", "TMP", "USERNAME", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA",
			"PATHEXT", "COMSPEC", "WINDIR", "SYSTEMROOT", "SYSTEMDRIVE",
		}}[runtime.GOOS]...)
	// serverVariables are the PAPERCLIP_* that describe the server, not some earlier run.
	serverVariables = []string{"PAPERCLIP_RUNTIME_API_URL", "PAPERCLIP_LISTEN_HOST", "PAPERCLIP_LISTEN_PORT"}
	// nestingVariables make a command think that it runs inside the tool that started the host.
	nestingVariables = []string{
		"PLUGIN_CLIENT_CERT", "PLUGIN_MIN_PORT", "PLUGIN_MAX_PORT", "PLUGIN_PROTOCOL_VERSIONS", "PLUGIN_MULTIPLEX_GRPC",
		"PLUGIN_UNIX_SOCKET_DIR", "PLUGIN_UNIX_SOCKET_GROUP",
		"PAPERCLIPAI_CMD", "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SESSION", "CLAUDE_CODE_PARENT_SESSION",
	}
)

// inheritance is what a run takes from its host and its user's account.
type inheritance struct {
	values map[string]string
	// home and path stay the host's whatever the config sets.
	home, path string
}

// inherit takes the variables that the config lets pass, and the policy's bound on them.
func inherit(passed map[string]string, bound *config.Inheritance, user *process.User) inheritance {
	values := maps.Clone(passed)
	if bound != nil {
		maps.DeleteFunc(values, func(name, _ string) bool { return !isInherited(name, bound) })
	}
	if _, set := values["PYTHONUNBUFFERED"]; !set {
		values["PYTHONUNBUFFERED"] = "1"
	}
	// Without a locale, Java and bash take every byte for a character.
	if values["LANG"]+values["LC_ALL"]+values["LC_CTYPE"] == "" && runtime.GOOS != "windows" {
		values["LANG"] = "C.UTF-8"
	}
	if user != nil {
		values["HOME"], values["USER"], values["LOGNAME"] = user.Home, user.Name, user.Name
	}
	home := values["HOME"]
	if home == "" && user == nil {
		home, _ = os.UserHomeDir()
	}
	return inheritance{values: values, home: home, path: cmp.Or(values["PATH"], defaultPath)}
}

func inheritedValues(hostEnv []string, cfg config.Config) map[string]string {
	if len(hostEnv) == 0 {
		hostEnv = os.Environ()
	}
	values := make(map[string]string, len(hostEnv)+32)
	for _, entry := range hostEnv {
		name, value, isPair := strings.Cut(entry, "=")
		name = canonical(name)
		if isPair && name != "" && !strings.Contains(entry, "\x00") && isInherited(name, cfg.Inherit) {
			values[name] = value
		}
	}
	return values
}

func isInherited(name string, rule *config.Inheritance) bool {
	if strings.HasPrefix(name, "PAPERCLIP_") && !slices.Contains(serverVariables, name) ||
		slices.Contains(nestingVariables, name) {
		return false
	}
	if agentconfig.IsProcessManagerVariable(name) {
		return rule != nil && slices.Contains(rule.Globs, name)
	}
	matches := func(glob string) bool {
		matched, _ := path.Match(canonical(glob), name)
		return matched
	}
	return rule == nil || rule.All || slices.ContainsFunc(basicVariables, matches) ||
		slices.ContainsFunc(rule.Globs, matches)
}

// withoutCopies keeps a policy's bound from being passed by way of the config's env.
func withoutCopies(env map[string]string, hostEnv []string, bound *config.Inheritance) map[string]string {
	if bound == nil || bound.All {
		return env
	}
	env = maps.Clone(env)
	maps.DeleteFunc(env, func(name, value string) bool {
		return agentconfig.IsGitVariable(name) && slices.Contains(hostEnv, name+"="+value) && !isInherited(name, bound)
	})
	return env
}

// canonical spells a name as the system compares it.
func canonical(name string) string {
	if runtime.GOOS == "windows" {
		return strings.ToUpper(name)
	}
	return name
}

// withhold leaves a confined command, of what it would inherit, the basic variables and the paths that it can read. It
// returns the names of the others. box is nil if there is no sandbox. keys will be replaced by stand-ins.
func withhold(env environment, host func(string) string, box *spec.Sandbox, keys []string) (withheld []string) {
	isReadable := func(path string) bool {
		resolved, err := filepath.EvalSymlinks(path)
		return filepath.IsAbs(path) && err == nil && paths.MayRead(resolved) && (box == nil || box.CanRead(resolved))
	}
	for name, value := range env.values {
		// Paperclip copies its own git variables into every config.
		isHosts := host(name) == value && (!env.own[name] || agentconfig.IsGitVariable(name) && !slices.Contains(keys, value))
		isPaths := strings.HasPrefix(value, "/") &&
			!slices.ContainsFunc(filepath.SplitList(value), func(path string) bool { return !isReadable(path) })
		if isHosts && !isPaths && !isInherited(name, &config.Inheritance{}) && name != "PYTHONUNBUFFERED" &&
			name != "LOGNAME" {
			delete(env.values, name)
			withheld = append(withheld, name)
		}
	}
	slices.Sort(withheld)
	return withheld
}

// checkOutOfReach is for a run with a user and no sandbox, whose permissions are all that protects the host's files.
func checkOutOfReach(protected shared.Protected) *fault.Fault {
	if at := slices.IndexFunc(protected.Hidden, paths.MayRead); at >= 0 {
		return fault.New(shared.CodeSandboxUnavailable, "The command's user could read the host's private %s.", protected.Hidden[at]).
			Remedy("Close it to that user, or add sandbox.")
	}
	if at := slices.IndexFunc(protected.ReadOnly, paths.MayWrite); at >= 0 {
		return fault.New(shared.CodeSandboxUnavailable, "The command's user could edit %s, and so run as another.", protected.ReadOnly[at]).
			Remedy("Close it to that user, or add sandbox.")
	}
	return nil
}
