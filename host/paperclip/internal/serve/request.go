package serve

import (
	"bytes"
	"encoding/json"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/agentconfig"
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

// translate reads an execute or test frame: a line of JSON with Paperclip's ctx, then ctx.context on its own. It
// returns a refusal for a call that cannot be run here.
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
	if isOverridden(ctx["ownConfig"], ctx["config"]) {
		in.BaseConfig = json.RawMessage(ctx["ownConfig"].Raw)
	}
	in.readRuntimeTools(ctx["runtimeTools"])
	in.readSession(ctx["runtime"])
	in.readAgentFiles(ctx)
	in.readSecrets(members["paperclipSecrets"].Get("manifest"), ctx["config"])
	// An external adapter gets no target. The driver in its context is the only sign of a remote environment.
	isRemote := func(kind gjson.Result) bool { return kind.Str != "" && kind.Str != "local" }
	switch environment := members["paperclipEnvironment"]; {
	case isRemote(environment.Get("driver")) && environment.Get("name").Str != "":
		in.Requires = append(in.Requires, shared.CapabilityTarget) // The adapter looks for a target of that name.
	case isRemote(environment.Get("driver")), isRemote(ctx["targetKind"]), ctx["remoteExecution"].Bool():
		return in, new(shared.Refusal(
			shared.CodeInvalidConfig,
			"The agent's environment is remote, and has no name by which to choose a target. Give the agent a local environment.",
		))
	}
	return in, nil
}

// isOverridden reports whether a task has changed the config of an agent that is confined.
func isOverridden(own, config gjson.Result) bool {
	if agentconfig.Confines([]byte(own.Raw)) == nil {
		return false
	}
	stored, merged := own.Map(), config.Map()
	for _, members := range []map[string]gjson.Result{stored, merged} {
		for key := range members {
			isAdded := key == "env" || agentconfig.IsPaperclipKey(key) && !strings.HasPrefix(key, "instructions")
			if !isAdded && stored[key].Raw != merged[key].Raw {
				return true
			}
		}
	}
	return false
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

// readAgentFiles takes the members of a ctx.
func (in *invocation) readAgentFiles(ctx map[string]gjson.Result) {
	for _, server := range ctx["mcpServers"].Array() {
		in.MCPServers = append(in.MCPServers,
			shared.MCPServer{Name: server.Get("name").Str, URL: server.Get("url").Str, Token: server.Get("token").Str})
	}
	config := ctx["config"]
	// Whoever edits an agent can point its instructions anywhere, so only the folder that Paperclip keeps for it is
	// offered.
	if own := filepath.Join("companies", in.Agent.CompanyID, "agents", in.Agent.ID, "instructions"); in.Agent.ID != "" &&
		filepath.IsLocal(own) {
		in.Offered = append(in.Offered, filepath.Join(in.instanceDir, own))
	}
	// Paperclip lists the library anew for each run.
	if config.Get("paperclipSkillSync").Exists() {
		for _, source := range config.Get("paperclipRuntimeSkills.#.source").Array() {
			in.Offered = append(in.Offered, source.Str)
		}
	}
}

// readSession covers a result that had an id beside sessionParams of its own, or an id alone.
func (in *invocation) readSession(runtime gjson.Result) {
	params, id := runtime.Get("sessionParams"), runtime.Get("sessionId").Str
	in.Session = unwrapNumbers(json.RawMessage(params.Raw))
	switch {
	case id == "", params.Get("sessionId").Exists():
	case params.IsObject():
		in.RunEnv["PAPERCLIP_SESSION_ID"] = id
	default:
		in.Session, _ = json.Marshal(map[string]string{"sessionId": id})
	}
}

// JavaScript would round some numbers of a result. In a session they travel as {"$number": "DIGITS"}, and come back as
// numbers.

const numberKey = "$number"

var wrappedNumber = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\{"\$number":"(-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?)"\}`)
})

func wrapNumbers(document json.RawMessage) json.RawMessage {
	return replaceInexact(document, func(digits string) any { return map[string]string{numberKey: digits} })
}

// unwrapNumbers takes JSON as JavaScript writes it. Inside a string its quotes are escaped, and so never match.
func unwrapNumbers(document json.RawMessage) json.RawMessage {
	if !bytes.Contains(document, []byte(numberKey)) {
		return document
	}
	return wrappedNumber().ReplaceAll(document, []byte("$1"))
}

func numbersAsText(document json.RawMessage) json.RawMessage {
	return replaceInexact(document, func(digits string) any { return digits })
}

func isInexact(number json.Number) bool {
	const mostDigits = 17
	value, err := number.Float64()
	if !strings.ContainsAny(number.String(), ".eE") {
		return err != nil || math.Abs(value) >= 1<<53
	}
	mantissa, _, _ := strings.Cut(strings.ToLower(number.String()), "e")
	return err != nil || len(strings.Trim(strings.ReplaceAll(mantissa, ".", ""), "-0")) > mostDigits
}

func replaceInexact(document json.RawMessage, replacement func(digits string) any) json.RawMessage {
	if !mayHaveInexact(gjson.ParseBytes(document)) {
		return document
	}
	var replace func(value any) any
	replace = func(value any) any {
		switch v := value.(type) {
		case json.Number:
			if isInexact(v) {
				return replacement(v.String())
			}
		case []any:
			for i, item := range v {
				v[i] = replace(item)
			}
		case map[string]any:
			for key, item := range v {
				v[key] = replace(item)
			}
		}
		return value
	}
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return document
	}
	encoded, _ := json.Marshal(replace(value)) // It was decoded from JSON.
	return encoded
}

// mayHaveInexact spares most results the decoding of their output. It says yes to what is nested, which is seldom
// large.
func mayHaveInexact(object gjson.Result) bool {
	for _, value := range object.ForEach {
		if value.Type == gjson.JSON || value.Type == gjson.Number && isInexact(json.Number(value.Raw)) {
			return true
		}
	}
	return false
}
