//go:build linux

package plugin

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const showAgentFiles = `cat "$PAPERCLIP_INSTRUCTIONS_FILE" "$(dirname "$PAPERCLIP_INSTRUCTIONS_FILE")/more/TOOLS.md"; cd "$PAPERCLIP_SKILLS_DIR"; ls; counting/count`

// agentFiles returns a config whose files lie beside the working directory, where only the plugin's user may look.
func (k *kit) agentFiles() object {
	k.write("../kept/bundle/more/TOOLS.md", "Use an abacus.\n")
	k.write("../kept/counting/count", "#!/bin/sh\necho 8\n")
	var library []object
	for _, name := range []string{"counting", "drawing"} {
		k.write("../kept/"+name+"/SKILL.md", name)
		library = append(library, object{"key": "co/" + name, "runtimeName": name, "source": k.dir + "/kept/" + name})
	}
	k.must(os.Chmod(k.dir+"/kept", 0o700))
	return object{
		"instructionsFilePath":   k.write("../kept/bundle/AGENTS.md", "Count in dozens.\n"),
		"instructionsRootPath":   k.dir + "/kept/bundle",
		"paperclipRuntimeSkills": library,
		"paperclipSkillSync":     object{"desiredSkills": []any{object{"key": "co/counting"}, "Counting"}},
	}
}

func (k *kit) offered(config object) run {
	req := k.request(config)
	req.Offered = []string{k.dir + "/kept"}
	return k.send(req)
}

func TestAnAgentGetsItsInstructionsAndSkills(t *testing.T) {
	const want = "Count in dozens.\nUse an abacus.\ncounting\n8\n"
	k := newKit(t)
	equal(t, "what is left out", len(k.sh(showAgentFiles, k.agentFiles()).prints(want).LeftOut), 0)
	k.sh(`echo "${PAPERCLIP_INSTRUCTIONS_FILE-}${PAPERCLIP_SKILLS_DIR-}${PAPERCLIP_MCP_CONFIG_FILE-}${PAPERCLIP_SESSION_ID-}"`).
		prints("\n")
	inEitherSandbox(t, func(k *kit) {
		k.sh(showAgentFiles, k.agentFiles(), sandboxed).prints(want)
		k.setPolicy(object{"sandbox": object{"network": "all"}})
		k.offered(shell(showAgentFiles+`; echo changed > counting/SKILL.md`, k.agentFiles(), sandboxed)).prints(want)
		equal(k.T, "the skill", k.read(k.dir+"/kept/counting/SKILL.md"), "counting")
	})
}

func TestAnotherUserGetsOnlyWhatIsOffered(t *testing.T) {
	k := newKit(t)
	k.openToAll()
	contains(t, "stdout", k.offered(shell(showAgentFiles, k.agentFiles(), object{"user": "nobody"})).succeeds().out,
		"dozens", "8")
	contains(t, "what is left out", fmt.Sprint(k.sh("true", k.agentFiles(), object{"user": "nobody"}).succeeds().LeftOut),
		"instructions", "counting", "may not read")
}

func TestAgentFilesDoNotLeadOutOfASandbox(t *testing.T) {
	const search = `grep -rs "$1" "$(dirname "$PAPERCLIP_CONTEXT_FILE")"/*/ "$PAPERCLIP_INSTRUCTIONS_FILE"; true`
	k := inNamespaces(t)
	secret := k.write("../private/key", "hidden words")
	leaves := func(r run, why string) {
		t.Helper()
		contains(t, "what is left out", strings.Join(r.prints("").LeftOut, " "), why)
	}
	look := object{"args": "'hidden words'", "sandbox": true}
	k.must(os.Symlink(secret, k.work+"/AGENTS.md"))
	leaves(k.sh(search, look, object{"instructionsFilePath": "AGENTS.md"}), "a link that the command itself can change")
	leaves(k.sh(search, look, object{"instructionsFilePath": secret, "sandbox.deny": []string{k.dir + "/private"}}),
		"hidden from the sandbox")
	leaves(k.sh(search, look,
		object{"instructionsFilePath": "missing.md", "paperclipSkillSync": object{"desiredSkills": []string{"gone"}}}),
		"no such file")

	config := k.agentFiles()
	k.must(os.Symlink(secret, k.dir+"/kept/bundle/link"))
	k.write("../kept/counting/.env", "hidden words")
	leaves(k.offered(shell(search, look, config)), "")
	k.must(os.Truncate(k.dir+"/kept/counting/count", 17<<20))
	leaves(k.offered(shell(search, look, config)), "at most 16 MiB")

	k.setPolicy(object{"sandbox": true})
	leaves(k.offered(shell(search, look, object{"instructionsFilePath": secret})), "policy does not allow")
	leaves(k.offered(shell(search, look, config, object{"instructionsRootPath": k.dir})), "policy does not allow")
}

func TestMCPServersAreInAFile(t *testing.T) {
	const token, call = "made-up-token-of-the-tools", `python3 -c 'import json, os, urllib.request as r
for s in json.load(open(os.environ["PAPERCLIP_MCP_CONFIG_FILE"]))["mcpServers"].values():
    print(s["type"], s["headers"], r.urlopen(r.Request(s["url"], headers=s["headers"])).read())'; cp "$PAPERCLIP_MCP_CONFIG_FILE" seen`
	send := func(k *kit, more ...object) string {
		api := k.site("", func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer "+token)
		})
		req := k.request(shell(call, more...))
		req.APIURL, req.MCPServers = api.URL,
			[]shared.MCPServer{{Name: "tools", URL: api.URL + "/api/mcp/project-tools", Token: token}}
		k.send(req).prints("http {'Authorization': 'Bearer ***'} b'true'\n")
		return k.read(k.work + "/seen")
	}
	contains(t, "the file", send(newKit(t)), token)
	inEitherSandbox(t, func(k *kit) { lacks(k.T, "the file", send(k, sandboxed), token) })
}
