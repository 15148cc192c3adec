package serve

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// tokenHolders are the members of a context that carry bearer tokens.
var tokenHolders = []string{"paperclipManagedMcp", "paperclipRuntimeTools"}

var runtimeToolVariables = map[string]string{
	"PAPERCLIP_RUNTIME_TOOLS_MCP_URL":                "mcpEndpoint",
	"PAPERCLIP_RUNTIME_TOOLS_TOKEN":                  "bearerToken",
	"PAPERCLIP_RUNTIME_TOOLS_EXPIRES_AT":             "expiresAt",
	"PAPERCLIP_RUNTIME_TOOLS_CONNECTIONS_SEARCH_URL": "rest.connectionsSearch",
	"PAPERCLIP_RUNTIME_TOOLS_CONNECTION_REQUEST_URL": "rest.connectionRequest",
	"PAPERCLIP_RUNTIME_TOOLS_GUIDANCE":               "guidance",
}

// invocation is a call of Paperclip's, translated.
type invocation struct {
	shared.Request
	// adapterType is the name that Paperclip knows the adapter by.
	adapterType string
	aborted     bool
	// contextCut is true when the bridge had to shorten the task's text.
	contextCut bool
	// withheld names the server's own settings, which a job does not get.
	withheld []string
	// instanceDir is where the server keeps its files.
	instanceDir string
	addresses   addresses
}

// translate reads an execute or test frame: a line of JSON with Paperclip's ctx, then ctx.context on its own. It returns
// a refusal for a call that cannot be run here.
func translate(f frame) (in invocation, refusal *shared.Result) {
	if f.oversized > 0 {
		return in, new(shared.TooLarge(f.oversized))
	}
	line, context, _ := bytes.Cut(f.payload, []byte("\n"))
	ctx, members := gjson.ParseBytes(line).Map(), gjson.ParseBytes(context).Map()
	agent := ctx["agent"]
	in = invocation{
		adapterType: ctx["adapterType"].Str,
		contextCut:  ctx["contextCut"].Bool(),
		aborted:     ctx["aborted"].Bool(),
		Request: shared.Request{
			RunID:     ctx["runId"].Str,
			Agent:     shared.Agent{ID: agent.Get("id").Str, CompanyID: agent.Get("companyId").Str, Name: agent.Get("name").Str},
			Config:    withoutCopiedVariables(ctx["config"], ctx["env"], ctx["ownEnvNames"]),
			Context:   withoutTokens(context, members),
			RunEnv:    map[string]string{},
			BaseDir:   members["paperclipWorkspace"].Get("cwd").Str,
			AuthToken: ctx["authToken"].Str,
		},
	}
	in.readEnvironment(ctx["env"], ctx["nodeDir"].Str)
	in.readRuntimeTools(ctx["runtimeTools"])
	in.readSession(ctx["runtime"])
	in.readEquipment(ctx)
	in.readSecrets(members["paperclipSecrets"].Get("manifest"), ctx["config"])
	// An external adapter gets no target. The driver in its context is the only sign of a remote environment.
	isRemote := func(kind gjson.Result) bool { return kind.Str != "" && kind.Str != "local" }
	switch environment := members["paperclipEnvironment"]; {
	case isRemote(environment.Get("driver")) && environment.Get("name").Str != "":
		in.Requires = append(in.Requires, shared.CapabilityTarget) // The adapter looks for a target of that name.
	case isRemote(environment.Get("driver")), isRemote(ctx["targetKind"]), ctx["remoteExecution"].Bool():
		return in, new(shared.Refusal(shared.CodeInvalidConfig,
			"The agent's environment is remote, and has no name by which to choose a target. Give the agent a local environment."))
	}
	return in, nil
}

func withoutTokens(context []byte, members map[string]gjson.Result) []byte {
	if !slices.ContainsFunc(tokenHolders, func(key string) bool { return members[key].Exists() }) {
		return context
	}
	kept := map[string]json.RawMessage{}
	for key, value := range members {
		if !slices.Contains(tokenHolders, key) {
			kept[key] = json.RawMessage(value.Raw)
		}
	}
	encoded, _ := json.Marshal(kept) // It was parsed from JSON.
	return encoded
}

func (in *invocation) readRuntimeTools(tools gjson.Result) {
	if !tools.IsObject() {
		return
	}
	var names []string
	for _, name := range tools.Get("tools").ForEach {
		names = append(names, name.Str)
	}
	in.RunEnv["PAPERCLIP_RUNTIME_TOOLS_AVAILABLE"] = strings.Join(names, ",")
	for name, path := range runtimeToolVariables {
		in.RunEnv[name] = tools.Get(path).Str
	}
	in.Secrets = append(in.Secrets, tools.Get("bearerToken").Str)
}

// readSecrets notes the values that Paperclip resolved from references.
func (in *invocation) readSecrets(manifest, config gjson.Result) {
	if !manifest.IsArray() {
		return
	}
	env := config.Get("env").Map()
	for _, entry := range manifest.ForEach {
		value := env[entry.Get("envKey").Str]
		if value.IsObject() {
			value = value.Get("value")
		}
		in.Secrets = append(in.Secrets, value.String())
	}
}
