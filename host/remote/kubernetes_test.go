//go:build targets && linux

package remote

import (
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestKubernetes(t *testing.T) {
	testbed.Slow(t)
	testMachine(t, testbed.KubernetesMachine(t), "", map[string]func(*kit){
		"the Job":         (*kit).makesJob,
		"a hardened pod":  (*kit).runsBesideSidecar,
		"no shell":        (*kit).runsWithoutShell,
		"no start":        (*kit).namesWhyPending,
		"out of memory":   (*kit).namesOOMKill,
		"disruptions":     (*kit).namesDisruptions,
		"a user's volume": (*kit).leavesVolumeAlone,
		"a busy registry": (*kit).waitsForRegistry,
		"a busy server":   (*kit).outlastsServerErrors,
	}, map[string]func(*kit){"no events": (*kit).needsNoEvents, "a quota": (*kit).fitsQuota})
}

func pod(spec object) object { return object{"podTemplate": object{"spec": spec}} }

func (k *kit) makesJob() {
	req := k.shell("id -u; cat; ls /var/run/secrets 2> /dev/null; true", object{"limits": object{"memoryMB": 200}})
	k.prints(k.execute(k.Context(), req, func() {
		const fields = `items.#.spec.[backoffLimit,ttlSecondsAfterFinished,template.spec.restartPolicy,template.spec.containers.0.resources.limits.memory,` +
			`template.spec.nodeSelector.kubernetes\.io/arch,template.metadata.annotations.*safe-to-evict]`
		if got := gjson.Get(k.there("kubectl get jobs -o json -l paperclip-adapter/run="+req.RunID), fields).
			String(); got != `[[0,300,"Never","328Mi","`+runtime.GOARCH+`","false"]]` {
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
		"does not start":      {"image": "localhost/missing:1", "startSec": 15},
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

func (k *kit) leavesVolumeAlone() {
	k.there(`install -d -m 755 /run/volume; install -m 604 /dev/null /run/volume/data; kubectl create -f - <<-END
		{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": {"capacity": {"storage": "1Mi"},
		"accessModes": ["ReadWriteOnce"], "local": {"path": "/run/volume"}, "nodeAffinity": {"required": {"nodeSelectorTerms":
		[{"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}]}}}}
		{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {"volumeName": "data",
		"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}}
		END`)
	spec := object{
		"volumes":    []object{{"name": "data", "persistentVolumeClaim": object{"claimName": "data"}}},
		"containers": []object{{"volumeMounts": []object{{"name": "data", "mountPath": "/data"}}}},
	}
	k.set(pod(spec))
	k.prints(k.run(k.shell("stat -c '%g %a' /data/data")), "0 604\n")
	// The kubelet changes a volume only for the first pod that mounts it.
	k.until("the volume to be unmounted", "grep local-volume /proc/mounts || true")
	spec["securityContext"] = object{"fsGroup": 77}
	k.set(pod(spec))
	k.prints(k.run(k.shell("stat -c '%g %a' /data/data")), "77 664\n")
}

// The registry lacks one image, and limits the rate for any other. That arrives by another way, once a pull has failed.
func (k *kit) waitsForRegistry() {
	k.there(`setsid python3 -c '
import http.server
class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.send_error(404 if "missing" in self.path else 429)
    do_HEAD = do_GET
http.server.HTTPServer(("127.0.0.1", 5000), Registry).serve_forever()' > /dev/null 2>&1 &`)
	k.set(object{"image": "localhost:5000/limited:1"})
	req := k.shell("echo pulled")
	var waiting sync.WaitGroup
	waiting.Go(func() {
		k.until("the pull to be put off",
			"kubectl get pods -l paperclip-adapter/run="+req.RunID+" 2>&1 | grep -q ImagePullBackOff || echo no")
		k.there("ctr --namespace k8s.io image tag docker.io/test/busybox:1 localhost:5000/limited:1")
	})
	k.prints(k.run(req), "pulled\n")
	waiting.Wait()
	k.set(object{"image": "localhost:5000/missing:1"})
	k.fails(k.run(k.shell("true")), shared.CodeTargetUnavailable, "not found")
}

// The first call of each kind fails as it does while etcd chooses a leader.
func (k *kit) outlastsServerErrors() {
	k.set(object{"kubectl": k.write(k.work+"/kubectl", fmt.Sprintf(`#!/bin/sh
for word; do case $word in create | get | delete)
	mkdir "$0.$word" 2> /dev/null && echo "Error from server: rpc error: code = Unavailable desc = no leader" >&2 && exit 1
esac; done
exec %s "$@"`, k.entry["kubectl"]))})
	req := k.shell("echo hi")
	k.prints(k.run(req), "hi\n")
	k.until("the Job to be deleted", "kubectl get jobs -o name -l paperclip-adapter/run="+req.RunID)
}

func (k *kit) fitsQuota() {
	k.there(`kubectl create quota small --hard limits.memory=1Gi,requests.memory=1Gi
		until kubectl get quota small -o 'jsonpath={.status.hard}' | grep -q .; do sleep 0.1; done`)
	defer k.there("kubectl delete quota small")
	k.set(object{"helperImage": "test/busybox:1", "startSec": 30})
	k.prints(k.run(k.shell("echo hi", object{"limits": object{"memoryMB": 100}})), "hi\n")
}
