package remote

import (
	"cmp"
	"debug/elf"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
)

const (
	jobContainer, helperContainer = "job", "adapter-helper"
	sessionLabel                  = "paperclip-adapter/session"
	// ownMemoryMB is for the daemon and its supervisor.
	ownMemoryMB = 128
	// longestRun is the deadline of a run that has no timeout.
	longestRun = 30 * 24 * time.Hour
	nobody     = 65532
)

// A container waits on a named pipe until its binary has come, and for ten minutes at most. Whoever is first makes the
// pipe. Opening it both ways keeps a second signal from waiting for a reader.
const (
	waitScript = `f=$1; trap "exit 1" TERM; mkdir -p "${f%/*}"; mkfifo "$f.go" 2> /dev/null; exec 3<> "$f.go"; (sleep 600; echo >&3) & ` +
		`[ -x "$f" ] || read -r _ <&3; kill $!; exec 3>&- "$@"`
	signalScript = `mkfifo "$f.go" 2> /dev/null; echo 1<> "$f.go"`
)

type object = map[string]any

func (w *kubeDialer) dir() string { return cmp.Or(w.Target.Dir, "/paperclip-adapter") }

func (w *kubeDialer) program() string { return w.dir() + "/bin/plugin" }

// label keeps what a label's value and a name may have.
func label(text string, length int) string {
	plain := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(text), "-")
	return strings.Trim(plain[:min(len(plain), length)], "-")
}

func (w *kubeDialer) jobName() string {
	return strings.TrimSuffix("paperclip-"+label(w.RunID, 8), "-") + "-" + w.Session
}

// job holds nothing of the run but its ids and its bounds.
func (w *kubeDialer) job() ([]byte, error) {
	k := w.Target.Kubernetes
	architecture, err := architectureOf(w.Target.Binary)
	if err != nil {
		return nil, err
	}
	labels := object{
		"app.kubernetes.io/managed-by": "paperclip-adapter-process",
		"paperclip-adapter/run":        label(w.RunID, 63),
		"paperclip-adapter/agent":      label(w.AgentID, 63),
		sessionLabel:                   w.Session,
	}
	container := func(name, image string) object {
		return object{
			"name": name, "image": image, "volumeMounts": []any{object{"name": "paperclip-adapter", "mountPath": w.dir()}},
			"securityContext": object{"allowPrivilegeEscalation": false, "capabilities": object{"drop": []any{"ALL"}}},
		}
	}
	main, helper := container(jobContainer, k.Image), container(helperContainer, k.HelperImage)
	spec := object{
		"automountServiceAccountToken":  false,
		"enableServiceLinks":            false,
		"nodeSelector":                  object{"kubernetes.io/os": "linux", "kubernetes.io/arch": architecture},
		"terminationGracePeriodSeconds": wholeSeconds(w.Grace + 10*time.Second),
		"securityContext": object{
			"runAsNonRoot":   true,
			"runAsUser":      nobody,
			"runAsGroup":     nobody,
			"seccompProfile": object{"type": "RuntimeDefault"},
		},
		"volumes":    []any{object{"name": "paperclip-adapter", "emptyDir": object{}}},
		"containers": []any{main},
	}
	command := []string{w.program(), roleDaemon, w.Session, w.Target.Disconnect.String()}
	if k.HelperImage == "" {
		command = append([]string{"sh", "-c", waitScript, "sh"}, command...)
	} else {
		helper["command"] = []string{"sh", "-c", waitScript, "sh", w.program(), roleCheck}
		spec["initContainers"] = []any{helper}
	}
	var own any
	_ = json.Unmarshal([]byte(cmp.Or(k.PodTemplate, "{}")), &own) // Package config has read it.
	// An autoscaler would otherwise evict the pod to save its node.
	annotations := object{"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
	template := merge(object{"metadata": object{"annotations": annotations}, "spec": spec}, own)
	fixed := object{"name": jobContainer, "command": command, "args": nil}
	if w.MemoryMB > 0 {
		memory := object{"memory": fmt.Sprintf("%.0fMi", math.Ceil(w.MemoryMB)+ownMemoryMB)}
		fixed["resources"] = object{"limits": memory, "requests": memory}
	}
	template = merge(template,
		object{"metadata": object{"labels": labels}, "spec": object{"restartPolicy": "Never", "containers": []any{fixed}}})
	// A quota wants resources on every container. The helper ends before the job begins, so the same cost nothing more.
	if k.HelperImage != "" && helper["resources"] == nil && main["resources"] != nil {
		helper["resources"] = main["resources"]
	}
	return json.Marshal(object{
		"apiVersion": "batch/v1", "kind": "Job", "metadata": object{"name": w.jobName(), "labels": labels},
		"spec": object{
			"backoffLimit":            0,
			"ttlSecondsAfterFinished": 300,
			"template":                template,
			"activeDeadlineSeconds": wholeSeconds(min(cmp.Or(w.Timeout, longestRun),
				12*longestRun) + w.Grace + w.Target.Disconnect + max(k.Start, startTimeout) + time.Hour),
		},
	})
}

// architectureOf returns that of a binary for Linux as Kubernetes names it, or this plugin's for an empty path.
func architectureOf(binary string) (string, error) {
	if binary == "" {
		return runtime.GOARCH, nil
	}
	file, err := elf.Open(binary)
	if err != nil {
		return "", permanentf("its binary %s cannot be read as a program for Linux: %v", binary, fault.Cause(err))
	}
	defer file.Close()
	if name, isKnown := map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64"}[file.Machine]; isKnown {
		return name, nil
	}
	return "", permanentf("its binary %s is for %v, and not for amd64 or arm64", binary, file.Machine)
}

func wholeSeconds(duration time.Duration) int64 { return int64(math.Ceil(duration.Seconds())) }

// merge lays more over base. Items of two lists with one name are merged, and the others added. A container without a
// name is the job's.
func merge(base, more any) any {
	switch more := more.(type) {
	case object:
		merged, isObject := base.(object)
		if !isObject {
			return more
		}
		for key, value := range more {
			if list, _ := value.([]any); key == "containers" {
				for _, item := range list {
					if container, isObject := item.(object); isObject && container["name"] == nil {
						container["name"] = jobContainer
					}
				}
			}
			merged[key] = merge(merged[key], value)
		}
		return merged
	case []any:
		merged, _ := base.([]any)
		for _, item := range more {
			if at := slices.IndexFunc(merged,
				func(other any) bool { return nameOf(item) != "" && nameOf(other) == nameOf(item) && !isMount(item) }); at >= 0 {
				merged[at] = merge(merged[at], item)
			} else {
				merged = append(merged, item)
			}
		}
		return merged
	default:
		return more
	}
}

func nameOf(item any) string {
	members, _ := item.(object)
	name, _ := members["name"].(string)
	return name
}

// isMount is true for what names its volume, which may be mounted more than once.
func isMount(item any) bool { return item.(object)["mountPath"] != nil }
