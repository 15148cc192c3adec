package config

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestOverridesMayOnlyTighten(t *testing.T) {
	const own = `{"command":"true","cwd":"job","limits":{"memoryMB":100},"user":"job","inheritEnv":["A"],"sandbox":{"read":["/r"],
"write":["/w"],"deny":[".env"],"readOnly":["run.sh"],"network":["*","db.test:1"],"secrets":{"K":["https://a.test"]}}}`
	inSandbox := func(member string) string {
		var box map[string]json.RawMessage
		_ = json.Unmarshal([]byte(gjson.Get(own, "sandbox").Raw), &box)
		_ = json.Unmarshal([]byte("{"+member+"}"), &box)
		text, _ := json.Marshal(box)
		return `"sandbox":` + string(text)
	}
	for override, want := range map[string]string{
		`"command":"false","timeoutSec":5`: "", `"limits":{"memoryMB":50,"cpuSec":1}`: "", `"inheritEnv":false`: "",
		inSandbox(`"read":["/w"],"write":[],"network":"none","deny":[".env","x"]`): "",

		`"sandbox":false`: "sandbox,", `"sandbox":null`: "sandbox,", `"sandbox":true`: "sandbox.deny", `"Sandbox_Home":"/h"`: "sandbox.home",
		`"limits":null`: "limits.memoryMB", `"limits":{"memoryMB":101}`: "limits.memoryMB", `"user":"root"`: "user",
		`"cwd":"/"`: "cwd", `"apiAccess":"full"`: "apiAccess", `"inheritEnv":true`: "inheritEnv", `"inheritEnv":null`: "inheritEnv",
		`"instructionsFilePath":"/private"`: "instructions", `"files":["*"]`: "files",
		inSandbox(`"read":["/"]`): "sandbox.read", inSandbox(`"write":["/r"]`): "sandbox.write",
		inSandbox(`"readOnly":[]`): "sandbox.readOnly", inSandbox(`"network":"all"`): "sandbox.network",
		inSandbox(`"network":["localhost:5432"]`): "sandbox.network", inSandbox(`"secrets":null`): "sandbox.secrets",
		inSandbox(`"secrets":{"K":["https://b.test"]}`): "sandbox.secrets",
	} {
		var merged map[string]json.RawMessage
		_, _ = json.Unmarshal([]byte(own), &merged), json.Unmarshal([]byte("{"+override+"}"), &merged)
		text, _ := json.Marshal(merged)
		asked, findings := Parse(text)
		problem := CheckOverrides([]byte(own), asked)
		if findings.Failed() || (problem == nil) != (want == "") ||
			problem != nil && !strings.Contains(problem.Message, want) {
			t.Errorf("%s gave %v and %v, want %q", override, findings.Faults, problem, want)
		}
	}
}
