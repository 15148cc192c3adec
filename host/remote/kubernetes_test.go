//go:build targets && linux

package remote

import (
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestKubernetes(t *testing.T) {
	testbed.Slow(t)
	testMachine(t, testbed.KubernetesMachine(t), "", map[string]func(*kit){
		"the Job":        (*kit).makesJob,
		"a hardened pod": (*kit).runsBesideSidecar,
		"no shell":       (*kit).runsWithoutShell,
		"no start":       (*kit).namesWhyPending,
		"out of memory":  (*kit).namesOOMKill,
		"disruptions":    (*kit).namesDisruptions,
	}, map[string]func(*kit){"no events": (*kit).needsNoEvents})
}

func pod(spec object) object { return object{"podTemplate": object{"spec": spec}} }

func (k *kit) makesJob() {
	req := k.shell("id -u; cat; ls /var/run/secrets 2> /dev/null; true", object{"limits": object{"memoryMB": 200}})
	k.prints(k.execute(k.Context(), req, func() {
		const fields = `items.#.spec.[backoffLimit,ttlSecondsAfterFinished,template.spec.restartPolicy,template.spec.containers.0.resources.limits.memory]`
		if got := gjson.Get(k.there("kubectl get jobs -o json -l paperclip-adapter/run="+req.RunID), fields).
			String(); got != `[[0,300,"Never","328Mi"]]` {
			k.Errorf("the Jobs are %s", got)
		}
	}), "65532\n")
}

func (k *kit) runsBesideSidecar() {
	restricted := object{"allowPrivilegeEscalation": false, "capabilities": object{"drop": []string{"ALL"}}}
	k.set(pod(object{"terminationGracePeriodSeconds": 1, "containers": []object{
		{
			"name":            "sidecar",
			"image":           "test/busybox:1",
			"securityContext": restricted,
		},
		{"securityContext": object{"readOnlyRootFilesystem": true}},
	}}))
	k.prints(k.run(k.shell(`touch "$HOME/a" "$TMPDIR/b" c && grep -c " / overlay ro" /proc/mounts`)), "1\n")
}

func (k *kit) runsWithoutShell() {
	req := k.shell("", object{"command": "/bin/echo", "args": []string{"hi"}})
	k.set(object{"image": "test/no-shell:1"})
	k.fails(k.run(req), shared.CodeTargetUnavailable, "helperImage")
	k.set(object{"helperImage": "test/busybox:1"})
	k.prints(k.run(req), "hi\n")
}

func (k *kit) namesWhyPending() {
	for cause, change := range map[string]object{
		"ImagePullBackOff":    {"image": "localhost/missing:1"},
		"cannot be scheduled": {"startSec": 5, "podTemplate": object{"spec": object{"nodeSelector": object{"gpu": "yes"}}}},
		"not admitted":        pod(object{"hostPID": true}),
		"nodeSelectr":         pod(object{"nodeSelectr": object{}}),
		"Forbidden":           {"namespace": "default"},
	} {
		other := newKit(k.TB, k.machine, "", change)
		o := other.run(other.shell("true"))
		other.fails(o, shared.CodeTargetUnavailable, cause)
		if len(o.progress) > 0 {
			k.Errorf("only warnings may come before the invocation, not %q", o.progress)
		}
	}
}

func (k *kit) namesOOMKill() {
	k.set(pod(object{"containers": []object{{"resources": object{"limits": object{"memory": "150Mi"}}}}}))
	k.fails(k.run(k.shell("echo began; dd if=/dev/zero of=/dev/null bs=400M count=1")), shared.CodeLimitExceeded,
		"OOMKilled")
}

func (k *kit) namesDisruptions() {
	for cause, script := range map[string]string{
		"was deleted": "kubectl delete pod $pod --wait=false",
		"was evicted": `echo '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "'$pod'"}}' | kubectl create --raw /api/v1/namespaces/jobs/pods/$pod/eviction -f -`,
	} {
		req := k.shell(`trap "echo saved; exit" TERM; echo began; sleep 9005 & wait`)
		o := k.execute(k.Context(), req, func() {
			k.there(
				"pod=$(kubectl get pods -o 'jsonpath={.items[0].metadata.name}' -l paperclip-adapter/run=" + req.RunID + "); " + script,
			)
		})
		k.fails(o, shared.CodeTargetLost, cause)
		if string(o.stdout) != "began\nsaved\n" {
			k.Errorf("the run printed %q", o.stdout)
		}
	}
}

func (k *kit) needsNoEvents() {
	k.there(
		`kubectl patch role paperclip-adapter --type json -p '[{"op": "remove", "path": "/rules/3"}]'; ! kubectl auth can-i list events --as runner`,
	)
	k.prints(k.run(k.shell("echo hi")), "hi\n")
	k.set(pod(object{"hostPID": true}), object{"startSec": 5})
	k.fails(k.run(k.shell("true")), shared.CodeTargetUnavailable, "not admitted", "startSec")
}
