//go:build linux

package host_test

import (
	"os"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestStoredDirectoriesOpenWhole(t *testing.T) {
	for _, release := range []testbed.Release{testbed.First, testbed.Second, testbed.Last} {
		t.Run(release.Version, func(t *testing.T) { directoryOpensWhole(t, release) })
	}
}

func directoryOpensWhole(t *testing.T, release testbed.Release) {
	k := newKit(t, host.Options{})
	old := release.Host(t)
	k.cli(old, "install", release.Plugin(t))
	testbed.Copy(t, testbed.Plugin(t, "1.0.0"), k.dir+"/paperclip-adapter-copied")
	k.cli(old, "use", "process", release.Version)
	k.write(
		"policy.json",
		[]byte(`{"allowCommands": ["/usr/bin/true"], "allowCwd": ["`+k.work+`"], "user": null, "maxTimeoutSec": 60,
		"sandbox": {"read": ["/usr/share"], "write": [], "network": "none"}, "limits": {"memoryMB": 200}, "maxConcurrentRuns": 2}`),
	)
	released := gjson.Get(k.cli(old, "list", "--json"), "#(fallback==false)#").Array()
	if len(released) != 2 || !released[1].Get("pinned").Bool() {
		t.Fatalf("the released host lists %v", released)
	}
	for i, plugin := range gjson.Parse(k.cli(testbed.Host(t), "list", "--json")).Array() {
		k.keeps("list", released[i], plugin)
	}
	for _, version := range []string{release.Version, "1.0.0"} {
		k.untilServing(version)
		k.want(k.run(`{"command":"false"}`), shared.CodePolicyDenied, "allowCommands")
		k.want(k.run(`{"command":"true","cwd":"/usr"}`), shared.CodePolicyDenied, "allowCwd")
		k.want(k.run(`{"command":"true","sandbox.network":"all"}`), shared.CodePolicyDenied, "sandbox.network")
		k.want(k.run(`{"command":"true","limits.memoryMB":201}`), shared.CodePolicyDenied, "memoryMB")
		k.want(k.run(`{"command":"true","timeoutSec":61}`), shared.CodePolicyDenied, "maxTimeoutSec")
		k.must(k.Use(t.Context(), "process", "latest"))
	}
}

func TestStoredConfigOpensWhole(t *testing.T) {
	k := newKit(t, host.Options{})
	k.must(os.WriteFile(k.work+"/agent.json", []byte(everyReleasedKey), 0o644))
	outcome := func(program string) gjson.Result {
		return gjson.Get(lastLine(k.cli(program, "run", "--json", "agent.json", "--secrets-env")), "result")
	}
	released := outcome(testbed.First.Host(t))
	k.mentions(released.Get("resultJson.stdout").Str, "one two plain *** input job")
	k.keeps("result", released, outcome(testbed.Binaries(t, "1.0.0")+"/adapter-host"))
}

func TestStoredJournalOpensWhole(t *testing.T) {
	k := newKit(t, host.Options{})
	k.cli(testbed.Second.Host(t), "run", "--run-id", "old-run", "--task", "T-1", "--", "sh", "-c", "echo kept; exit 3")
	released := gjson.Get(k.cli(testbed.Second.Host(t), "ps", "--all", "--json"), "0")
	k.mentions(released.Raw, "old-run", "exit_nonzero")
	k.keeps("ps", released, gjson.Get(k.cli(testbed.Host(t), "ps", "--all", "--json"), "0"))
	k.mentions(k.cli(testbed.Host(t), "logs", "old-run"), "kept")
}
