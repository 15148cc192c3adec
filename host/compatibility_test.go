//go:build linux

package host_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/adaptertest"
)

// everyReleasedKey is a config that sets each key of format version 1.
const everyReleasedKey = `{"adapterType": "process", "adapterConfig": {
	"command": "echo $1 $2 $PLAIN $TOKEN $(cat) ${PWD##*/}; echo oops >&2; echo '{\"summary\":\"loaded\",\"costUsd\":0.5,\"usage\":{\"inputTokens\":3},\"sessionParams\":{\"n\":1},\"question\":{\"prompt\":\"?\"},\"resultJson\":{\"rows\":8}}'",
	"args": ["one"], "extraArgs": "two", "shell": true, "cwd": "job", "stdin": "input", "inheritEnv": ["LC_*"],
	"env": {"PLAIN": {"type": "plain", "value": "plain"}, "TOKEN": {"type": "secret_ref", "secretId": "token"}},
	"timeoutSec": 60, "graceSec": "1", "idleTimeoutSec": 30, "captureBytes": 1000, "closeIssueOnSuccess": true,
	"sandbox": {"read": ["/usr/share"], "write": ["out"]}, "sandbox.network": "none", "user": "",
	"limits": {"memoryMB": 200, "processes": 20, "cpuSec": 30, "openFiles": 100, "fileSizeMB": 1}, "limits.outputMB": 1}}`

func releasedHost(t *testing.T) string { return filepath.Join(testbed.Released(t), "adapter-host") }

func releasedPlugin(t *testing.T) string {
	return filepath.Join(testbed.Released(t), "paperclip-adapter-process")
}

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
	case name == "peakMemoryMB" && !current.Exists() && released.Num > 0: // The release gave a tiny command its supervisor's size.
	case name == "cpuSec" || name == "peakMemoryMB" || name == "adapterVersion":
		if current.Type != released.Type {
			k.Errorf("%s is %s, and was %s", path, current.Raw, released.Raw)
		}
	case current.Raw != released.Raw:
		k.Errorf("%s is %s, and was %s", path, current.Raw, released.Raw)
	}
}

func TestReleasedPluginConformsUnderThisHost(t *testing.T) {
	k := newKit(t, host.Options{})
	_, err := k.Install(t.Context(), releasedPlugin(t))
	k.must(err)
	k.wantServing(testbed.ReleasedVersion)
	adaptertest.Run(t, processSuite(k.Adapter("process")))

	// The host masks for a plugin that does not say that it masks. This one knows no fields of a JSON secret.
	req := k.shell("echo made-up-value")
	req.Secrets = []string{`{"client_secret":"made-up-value"}`}
	k.mentions(k.execute(t.Context(), req, nil).Summary, "***")
}

func TestReleasedAndCurrentProgramsMix(t *testing.T) {
	k := newKit(t, host.Options{})
	k.must(os.WriteFile(k.work+"/agent.json", []byte(everyReleasedKey), 0o644))
	outcomes := func(program string) (all []gjson.Result) {
		for _, args := range [][]string{{"agent.json", "--secrets-env"}, {"--", "sh", "-c", `echo '{"summary":"s"}'; exit 3`}, {"--", "./missing"}} {
			all = append(all, gjson.Get(lastLine(k.cli(program, append([]string{"run", "--json"}, args...)...)), "result"))
		}
		return append(all, gjson.Get(k.cli(program, "check", "--json", "agent.json", "--secrets-env"), "{status,checks.#.code}"))
	}
	released := outcomes(releasedHost(t))
	k.mentions(released[0].Get("resultJson.stdout").Str, "one two plain *** input job")

	current := testbed.Host(t)
	for _, mix := range []struct{ host, plugin, version string }{
		{current, releasedPlugin(t), testbed.ReleasedVersion},
		{releasedHost(t), testbed.Plugin(t, "1.0.0"), "1.0.0"},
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

func TestReleasedDirectoryOpensWhole(t *testing.T) {
	k := newKit(t, host.Options{})
	old := releasedHost(t)
	k.cli(old, "install", releasedPlugin(t))
	testbed.Copy(t, testbed.Plugin(t, "1.0.0"), k.dir+"/paperclip-adapter-copied")
	k.cli(old, "use", "process", testbed.ReleasedVersion)
	k.write("policy.json", []byte(`{"allowCommands": ["/usr/bin/true"], "allowCwd": ["`+k.work+`"], "user": null, "maxTimeoutSec": 60,
		"sandbox": {"read": ["/usr/share"], "write": [], "network": "none"}, "limits": {"memoryMB": 200}, "maxConcurrentRuns": 2}`))
	released := gjson.Get(k.cli(old, "list", "--json"), "#(fallback==false)#").Array()
	if len(released) != 2 || !released[1].Get("pinned").Bool() {
		t.Fatalf("the released host lists %v", released)
	}
	for i, plugin := range gjson.Parse(k.cli(testbed.Host(t), "list", "--json")).Array() {
		k.keeps("list", released[i], plugin)
	}
	for _, version := range []string{testbed.ReleasedVersion, "1.0.0"} {
		k.untilServing(version)
		k.want(k.run(`{"command":"false"}`), shared.CodePolicyDenied, "allowCommands")
		k.want(k.run(`{"command":"true","cwd":"/usr"}`), shared.CodePolicyDenied, "allowCwd")
		k.want(k.run(`{"command":"true","sandbox.network":"all"}`), shared.CodePolicyDenied, "sandbox.network")
		k.want(k.run(`{"command":"true","limits.memoryMB":201}`), shared.CodePolicyDenied, "memoryMB")
		k.want(k.run(`{"command":"true","timeoutSec":61}`), shared.CodePolicyDenied, "maxTimeoutSec")
		k.must(k.Use(t.Context(), "process", "latest"))
	}
}

func TestReleasedFlagsAreKept(t *testing.T) {
	k := newKit(t, host.Options{})
	for _, command := range []string{"run", "check", "list", "install", "use", "serve", "paperclip install", "paperclip uninstall", "paperclip pack"} {
		args := append(strings.Fields(command), "--help")
		released, current := k.cli(releasedHost(t), args...), k.cli(testbed.Host(t), args...)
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

func TestReleasedPluginGetsNoTimerSlackToPassOn(t *testing.T) {
	k := newKit(t, host.Options{})
	testbed.Copy(t, releasedPlugin(t), k.dir)
	const script = `echo 5000000 > /proc/self/timerslack_ns; exec "$0" run --dir "$1" -- cat /proc/self/timerslack_ns`
	if slack, err := exec.Command("sh", "-c", script, testbed.Host(t), k.dir).Output(); string(slack) != "50000\n" {
		t.Errorf("the command's slack is %q, %v", slack, err)
	}
}
