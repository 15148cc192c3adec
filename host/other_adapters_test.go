//go:build linux

package host_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const httpCheck = testbed.Module + "/examples/http-check"

func TestNoAdapterIgnoresConfinement(t *testing.T) {
	k := newKit(t, host.Options{})
	_, err := k.Install(t.Context(), testbed.Build(t, httpCheck))
	k.must(err)
	k.write("policy.json", []byte("{}"))
	for _, key := range []string{`"sandbox":true`, `"sandbox.network":"none"`, `"limits":{"cpuSec":1}`, `"user":"nobody"`} {
		req := shared.Request{Config: []byte(`{"url":"http://127.0.0.1:1",` + key + `}`)}
		result, err := k.Adapter("http_check").Execute(t.Context(), req, nil)
		k.must(err)
		k.want(result, shared.CodeSandboxUnavailable, "http_check adapter 1.0.0 lacks")
	}
	report, err := k.Adapter("http_check").
		TestEnvironment(t.Context(), shared.Request{Config: []byte(`{"url":"http://127.0.0.1:1"}`)})
	k.must(err)
	k.mentions(fmt.Sprint(report), "does not apply the operator's policy")
}

func TestAttachToAPluginThatWasStartedByHand(t *testing.T) {
	address := testbed.Dir(t) + "/s"
	k := withPlugin(t, host.Options{Attach: address})
	k.want(k.run(`{"command":"true"}`), shared.CodeSpawnFailed, "no plugin answers at "+address)

	plugin := exec.Command(testbed.Build(t, oddPlugin), "-debug="+address)
	output, err := plugin.StdoutPipe()
	k.must(err)
	k.must(plugin.Start())
	hint := make([]byte, 1<<10)
	n, _ := output.Read(hint)
	k.mentions(string(hint[:n]), "ADAPTER_HOST_ATTACH="+address)
	k.wantServing("9.0.0")
	k.Close()

	second, err := host.New(host.Options{Dir: k.dir, Attach: address})
	k.must(err)
	defer second.Close()
	result, err := second.Adapter("process").
		Execute(t.Context(), shared.Request{Config: []byte(`"leak"`), AuthToken: "made-up-token"}, nil)
	k.must(err)
	if result.Summary != "***" {
		t.Errorf("a second host got %+v", result)
	}
	k.must(plugin.Process.Signal(os.Interrupt))
	k.must(plugin.Wait())
}
