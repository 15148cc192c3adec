//go:build targets && linux

package remote

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// The packages are local files, since the machine reaches no registry.
func (k *kit) followsRecipes() {
	testbed.Slow(k)
	manual, err := os.ReadFile("../../docs/targets.md")
	k.must(err)
	recipes := regexp.MustCompile("(?s)```json dependencies\n(.*?)```").FindAllSubmatch(manual, -1)
	if len(recipes) != 2 {
		k.Fatalf("the manual has %d recipes", len(recipes))
	}
	k.write(k.work+"/load.py", "# /// script\n# dependencies = [\"greeting\"]\n# ///\nimport greeting\n")
	k.write(k.work+"/wheel/greeting.py", "print('hello')\n")
	k.write(k.work+"/wheel/greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
	k.write(k.work+"/wheel/greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
	k.write(k.work+"/wheel/greeting-1.dist-info/RECORD", "")
	k.write(k.work+"/load.mjs", `import "greeting";`)
	k.write(k.work+"/package/package.json", `{"name": "greeting", "version": "1.0.0"}`)
	k.write(k.work+"/package/index.js", `console.log("hello");`)
	k.write(k.work+"/package.json", `{"dependencies": {"greeting": "file:packages/greeting.tgz"}}`)
	prepare := exec.Command("sh", "-ec", `mkdir packages; tar -czf packages/greeting.tgz package
		(cd wheel; python3 -m zipfile -c ../packages/greeting-1-py3-none-any.whl *); npm install --offline --package-lock-only`)
	prepare.Dir = k.work
	if output, err := prepare.CombinedOutput(); err != nil {
		k.Fatalf("%v: %s", err, output)
	}
	const tools = "/opt/state/tools"
	k.must(exec.Command("cp", "-a", filepath.Clean(os.Getenv("MACHINE_TOOLS")), k.machine.Path("tools")).Run())
	env := object{
		"PATH":               tools + "/bin:/usr/bin",
		"UV_OFFLINE":         "1",
		"UV_FIND_LINKS":      "packages",
		"npm_config_offline": "true",
	}
	for _, recipe := range recipes {
		var config object
		k.must(json.Unmarshal(recipe[1], &config))
		config["target"], config["env"], config["files"] = "far", env, append(config["files"].([]any), "packages")
		req := k.shell("")
		req.Config = encoded(config)
		k.prints(k.run(req), "hello\n")
	}
	k.there("rm -rf /tmp/uv-* /tmp/node-compile-cache")
}
