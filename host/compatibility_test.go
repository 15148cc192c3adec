//go:build linux

package host_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/adaptertest"
)

// everyReleasedKey is a config that sets each key of format version 1.
const everyReleasedKey = `{"adapterType": "process", "adapterConfig": {
	"command": "echo $1 $2 $PLAIN $TOKEN $(cat) ${PWD##*/}; echo oops >&2; echo '{\"summary\":\"loaded\",\"costUsd\":0.5,\"usage\":{\"inputTokens\":3},\"sessionParams\":{\"n\":1},\"question\":{\"prompt\":\"?\",\"choices\":[{\"key\":\"y\"}]},\"resultJson\":{\"rows\":8}}'",
	"args": ["one"], "extraArgs": "two", "shell": true, "cwd": "job", "stdin": "input", "inheritEnv": ["LC_*"],
	"env": {"PLAIN": {"type": "plain", "value": "plain"}, "TOKEN": {"type": "secret_ref", "secretId": "token"}},
	"timeoutSec": 60, "graceSec": "1", "idleTimeoutSec": 30, "captureBytes": 1000, "closeIssueOnSuccess": true,
	"sandbox": {"read": ["/usr/share"], "write": ["out"]}, "sandbox.network": "none", "user": "",
	"limits": {"memoryMB": 200, "processes": 20, "cpuSec": 30, "openFiles": 100, "fileSizeMB": 1}, "limits.outputMB": 1}}`

// cli runs a build of adapter-host on the kit's directory, and returns its stdout whatever its exit status.
func (k *kit) cli(program string, args ...string) string {
	cmd := exec.Command(program, append([]string{"--dir", k.dir}, args...)...)
	cmd.Dir, cmd.Env = k.work, append(os.Environ(), "TOKEN=made-up-token")
	output, _ := cmd.Output()
	return string(output)
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndex(text, "\n")+1:]
}

// keeps fails unless everything in the released JSON is also in the current, apart from the members that vary.
func (k *kit) keeps(path string, released, current gjson.Result) {
	k.Helper()
	switch name := path[strings.LastIndex(path, ".")+1:]; {
	case released.IsObject():
		for key, value := range released.Map() {
			k.keeps(path+"."+key, value, current.Map()[key])
		}
	case name == "peakMemoryMB": // A run that ends before the first sample has none.
	case name == "cpuSec" || name == "adapterVersion":
		if current.Type != released.Type {
			k.Errorf("%s is %s, and was %s", path, current.Raw, released.Raw)
		}
	case current.Raw != released.Raw:
		k.Errorf("%s is %s, and was %s", path, current.Raw, released.Raw)
	}
}

func TestReleasedPluginConformsUnderThisHost(t *testing.T) {
	k := newKit(t, host.Options{})
	_, err := k.Install(t.Context(), testbed.Last.Plugin(t))
	k.must(err)
	k.wantServing(testbed.Last.Version)
	adaptertest.Run(t, processSuite(k.Adapter("process")))
}

func TestReleasedAndCurrentProgramsMix(t *testing.T) {
	k := newKit(t, host.Options{})
	k.must(os.WriteFile(k.work+"/agent.json", []byte(everyReleasedKey), 0o644))
	outcomes := func(program string) (all []gjson.Result) {
		for _, args := range [][]string{{"agent.json", "--secrets-env"}, {"--", "sh", "-c", `echo '{"summary":"s"}'; exit 3`}, {"--", "./missing"}} {
			all = append(all, gjson.Get(lastLine(k.cli(program, append([]string{"run", "--json"}, args...)...)), "result"))
		}
		return append(all,
			gjson.Get(k.cli(program, "check", "--json", "agent.json", "--secrets-env"), "{status,checks.#.code}"))
	}
	released := outcomes(testbed.Last.Host(t))
	k.mentions(released[0].Get("resultJson.stdout").Str, "one two plain *** input job")

	current := testbed.Host(t)
	for _, mix := range []struct{ host, plugin, version string }{
		{current, testbed.Last.Plugin(t), testbed.Last.Version},
		{testbed.Last.Host(t), testbed.Plugin(t, "1.0.0"), "1.0.0"},
		{current, testbed.Plugin(t, "1.0.0"), "1.0.0"},
	} {
		k.mentions(k.cli(mix.host, "install", mix.plugin), "Installed process "+mix.version)
		got := outcomes(mix.host)
		k.mentions(got[0].Get("resultJson.adapterVersion").Str, mix.version)
		for i := range released {
			k.keeps(mix.host+" on "+mix.version, released[i], got[i])
		}
	}
}

func TestReleasedFlagsAreKept(t *testing.T) {
	k := newKit(t, host.Options{})
	for _, command := range []string{"run", "check", "list", "install", "use", "remove", "ps", "logs", "stop", "serve", "paperclip status", "paperclip install", "paperclip uninstall", "paperclip pack", "state show", "state set", "state clear", "targets"} {
		args := append(strings.Fields(command), "--help")
		released, current := k.cli(testbed.Last.Host(t), args...), k.cli(testbed.Host(t), args...)
		k.mentions(released, "adapter-host "+command)
		_, flags, _ := strings.Cut(released, "Flags:")
		k.mentions(flags, "--help")
		for word := range strings.FieldsSeq(flags) {
			if strings.HasPrefix(word, "--") {
				k.mentions(current, word+" ")
			}
		}
	}
}
