package serve

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
)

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
