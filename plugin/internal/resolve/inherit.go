package resolve

import (
	"cmp"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

var (
	// basicVariables pass even when inheritEnv is false.
	basicVariables = append([]string{"PATH", "HOME", "USER", "LANG", "LC_*", "TZ", "TMPDIR"}, map[string][]string{"windows": {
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
	if strings.HasPrefix(name, "PAPERCLIP_") && !slices.Contains(serverVariables, name) || slices.Contains(nestingVariables, name) {
		return false
	}
	if agentconfig.IsProcessManagerVariable(name) {
		return rule != nil && slices.Contains(rule.Globs, name)
	}
	matches := func(glob string) bool {
		matched, _ := path.Match(canonical(glob), name)
		return matched
	}
	return rule == nil || rule.All || slices.ContainsFunc(basicVariables, matches) || slices.ContainsFunc(rule.Globs, matches)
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
