package serve

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

var (
	// serverCredentials would give a command the whole Paperclip database, or any user's session.
	serverCredentials = []string{"DATABASE_URL", "DATABASE_MIGRATION_URL", "BETTER_AUTH_SECRET"}
	// serverSettings are for Paperclip, npm and the process manager that started it. A job would take them for its own.
	serverSettings = []string{"NODE_ENV", "PORT", "HOST", "SERVE_UI", "INIT_CWD", "NODE_APP_INSTANCE"}
	serverPrefixes = []string{"npm_", "pm_", "PM2_", "BETTER_AUTH_", "HEARTBEAT_SCHEDULER_"}
)

// readEnvironment takes the server's variables as they are now: it sets some only once it listens.
func (in *invocation) readEnvironment(env gjson.Result, nodeDir string) {
	values := make(map[string]string, 64)
	for name, value := range env.ForEach {
		values[name.Str] = value.Str
	}
	in.instanceDir = instanceDir(values)
	usesAWS := sync.OnceValue(func() bool { return serverUsesAWS(values, in.instanceDir) })
	isRestored := sync.OnceValue(func() []string {
		return slices.DeleteFunc(textsOf(agentconfig.Get(in.Config, "inheritEnv")),
			func(glob string) bool { return glob == "*" })
	})
	path := ""
	in.HostEnv = append(make([]string, 0, 64), shared.NoEnv()...)
	for name, value := range values {
		isSetting := slices.Contains(serverSettings, name) || agentconfig.IsProcessManagerVariable(name) ||
			strings.HasPrefix(name, "AWS_") && usesAWS() ||
			slices.ContainsFunc(serverPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		switch {
		case name == "PATH", runtime.GOOS == "windows" && strings.EqualFold(name, "PATH"):
			path = value
		case slices.Contains(serverCredentials, name):
		case isSetting && !matchesAny(isRestored(), name):
			in.withheld = append(in.withheld, name)
		default:
			in.HostEnv = append(in.HostEnv, name+"="+value)
		}
	}
	in.HostEnv = append(in.HostEnv, "PATH="+withNode(path, nodeDir, values["HOME"]))
	in.addresses = readAddresses(func(name string) string { return strings.TrimSpace(values[name]) })
	in.APIURL = in.addresses.own()
}

func instanceDir(env map[string]string) string {
	home := cmp.Or(env["PAPERCLIP_HOME"], "~/.paperclip")
	if below, isBelow := strings.CutPrefix(home, "~/"); isBelow {
		home = filepath.Join(cmp.Or(env["HOME"], env["USERPROFILE"]), below)
	}
	return filepath.Join(home, "instances", cmp.Or(env["PAPERCLIP_INSTANCE_ID"], "default"))
}

// serverUsesAWS reports whether the AWS variables open Paperclip's own secret store or storage.
func serverUsesAWS(env map[string]string, instanceDir string) bool {
	// Without a file, the variables say all.
	config, _ := os.ReadFile(cmp.Or(env["PAPERCLIP_CONFIG"], filepath.Join(instanceDir, "config.json")))
	return cmp.Or(env["PAPERCLIP_SECRETS_PROVIDER"],
		gjson.GetBytes(config, "secrets.provider").Str) == "aws_secrets_manager" ||
		cmp.Or(env["PAPERCLIP_STORAGE_PROVIDER"], gjson.GetBytes(config, "storage.provider").Str) == "s3"
}

// withNode puts the directory of Paperclip's own Node last on a PATH, which under a service manager often has none. A
// sandbox can read what is on the PATH, so a Node that lies in the home directory itself is left out.
func withNode(path, nodeDir, home string) string {
	if nodeDir == "" || nodeDir == home || nodeDir == filepath.Dir(nodeDir) ||
		slices.Contains(filepath.SplitList(path), nodeDir) {
		return path
	}
	return cmp.Or(path, "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") + string(
		filepath.ListSeparator) + nodeDir
}

// withoutCopiedVariables applies a config's inheritEnv to what Paperclip has copied into its env. ownNames are the
// variables that the agent's stored config sets.
func withoutCopiedVariables(config, serverEnv, ownNames gjson.Result) json.RawMessage {
	inherit := agentconfig.Get([]byte(config.Raw), "inheritEnv")
	if !inherit.IsArray() && !strings.EqualFold(inherit.String(), "false") {
		return json.RawMessage(cmp.Or(config.Raw, "{}"))
	}
	server, kept := serverEnv.Map(), textsOf(inherit)
	var members, env map[string]json.RawMessage
	if json.Unmarshal([]byte(config.Raw), &members) != nil || json.Unmarshal(members["env"], &env) != nil {
		return json.RawMessage(config.Raw) // The adapter says what is wrong with it, if anything is.
	}
	maps.DeleteFunc(env, func(name string, value json.RawMessage) bool {
		isCopy := agentconfig.IsGitVariable(name) && server[name].Exists() && server[name].Str == gjson.ParseBytes(value).Str
		return isCopy && !slices.Contains(textsOf(ownNames), name) && !matchesAny(kept, name)
	})
	members["env"], _ = json.Marshal(env) // Both were parsed from JSON.
	encoded, _ := json.Marshal(members)
	return encoded
}

func textsOf(list gjson.Result) (texts []string) {
	for _, item := range list.Array() {
		texts = append(texts, item.Str)
	}
	return texts
}

func matchesAny(globs []string, name string) bool {
	return slices.ContainsFunc(globs, func(glob string) bool {
		matched, _ := path.Match(glob, name)
		return matched
	})
}
