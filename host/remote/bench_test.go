//go:build targets && linux

package remote

import (
	"crypto/rand"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func (k *kit) bare(args ...string) func() {
	return func() {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stdout = struct{ io.Writer }{io.Discard}
		k.must(cmd.Run())
	}
}

func (k *kit) ours(req shared.Request, sink shared.Sink) func() {
	return func() {
		req.RunID = rand.Text()
		if result, err := k.Adapter("process").Execute(k.Context(), req, sink); err != nil || result.ErrorCode != "" {
			k.Fatal(result.ErrorMessage, err)
		}
	}
}

func BenchmarkSSH(b *testing.B) {
	k := newKit(b, testbed.SSHMachine(b), "agent")
	ssh := strings.Fields(
		fmt.Sprintf("ssh -F %s -o ControlPath=%s/master -o ControlMaster=auto -o ControlPersist=60 agent@far",
			k.entry["configFile"], k.dir),
	)
	k.must(exec.Command(ssh[0], slices.Concat(ssh[1:], []string{"true"})...).Run())
	defer k.bare(slices.Insert(slices.Clone(ssh), 1, "-q", "-O", "exit")...)()
	k.there("seq 9000000 | head -c 64M > /home/agent/log")
	k.prints(k.run(k.shell("true")), "")
	b.Run("true", func(b *testing.B) {
		testbed.InTurns(b, 10, k.ours(k.shell("", object{"command": "true", "args": nil}), nil),
			k.bare(slices.Concat(ssh, []string{"true"})...))
	})
	b.Run("64 MiB", func(b *testing.B) {
		testbed.InTurns(b, 1, k.ours(k.shell("cat ~/log"), func(shared.Event) {}),
			k.bare(slices.Concat(ssh, []string{"cat log"})...))
	})
}

// The bare Job is created, runs true by exec as soon as it can, and is deleted.
func BenchmarkKubernetes(b *testing.B) {
	k := newKit(b, testbed.KubernetesMachine(b), "")
	k.there("kubectl label namespace jobs pod-security.kubernetes.io/enforce-")
	const bare = `kubectl create job $job --image test/busybox:1 -- sh -c 'trap exit TERM; sleep 600 & wait'
		until kubectl exec --pod-running-timeout 1m job/$job -- true; do sleep 0.05; done; kubectl delete job $job --wait=false`
	count := 0
	testbed.InTurns(b, 1, k.ours(k.shell("", object{"command": "true", "args": nil}), nil), func() {
		count++
		k.there(fmt.Sprintf("job=bare-%d; %s", count, bare))
	})
}
