package serve

import (
	"encoding/json"
	"path/filepath"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// readEquipment takes the members of a ctx.
func (in *invocation) readEquipment(ctx map[string]gjson.Result) {
	for _, server := range ctx["mcpServers"].Array() {
		in.MCPServers = append(in.MCPServers, shared.MCPServer{Name: server.Get("name").Str, URL: server.Get("url").Str, Token: server.Get("token").Str})
	}
	config := ctx["config"]
	// Whoever edits an agent can point its instructions anywhere, so only the folder that Paperclip keeps for it is offered.
	if own := filepath.Join("companies", in.Agent.CompanyID, "agents", in.Agent.ID, "instructions"); in.Agent.ID != "" && filepath.IsLocal(own) {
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
