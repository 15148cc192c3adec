package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// Without startSec, a pod has startTimeout to run. That leaves an autoscaler time to add a node.
const startTimeout = 10 * time.Minute

// hopeless are the reasons for which a container waits in vain.
var hopeless = []string{
	"ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError", "RunContainerError",
}

// refusedPulls are phrases with which a registry refuses an image for good. A rate limit or an outage may pass.
var refusedPulls = []string{
	": not found", "manifest unknown", "pull access denied", "401 Unauthorized", "403 Forbidden", "no match for platform",
}

func statusesOf(pod gjson.Result) []gjson.Result {
	return append(pod.Get("status.initContainerStatuses").Array(), pod.Get("status.containerStatuses").Array()...)
}

// awaitRunning says in the run's log what the pod waits for, and in its error what it waited for last.
func (w *kubeDialer) awaitRunning(ctx context.Context, container string) error {
	var cause, told string
	for began := time.Now(); ctx.Err() == nil; {
		pause(ctx, min(max(time.Since(began)/8, 50*time.Millisecond), 5*time.Second))
		pod, err := w.findPod(ctx)
		switch {
		case err != nil && !isTransient(err):
			return err
		case err != nil:
			cause = cmp.Or(cause, err.Error())
		case !pod.Exists() && w.pod != "":
			return fmt.Errorf("its pod %s was deleted or evicted", w.pod)
		case !pod.Exists():
			cause, err = w.whyNoPod(ctx, time.Since(began))
		case slices.ContainsFunc(statusesOf(pod), func(s gjson.Result) bool { return s.Get("name").Str == container && s.Get("state.running").Exists() }):
			w.pod = pod.Get("metadata.name").Str
			return nil
		default:
			w.pod = pod.Get("metadata.name").Str
			if cause, err = whyPending(pod); err != nil {
				return err
			}
		}
		if err != nil && !isTransient(err) {
			return err
		}
		if timeout := cmp.Or(w.Target.Kubernetes.Start, startTimeout); time.Since(began) > timeout {
			return fmt.Errorf("%s, after %v (startSec)%s", cause, timeout, w.lastWarning(ctx))
		}
		if cause != told && time.Since(began) > 3*time.Second {
			told = cause
			w.OnWait("Waiting for Kubernetes: " + cause + ".")
		}
	}
	return context.Cause(ctx)
}

// warning needs a right that the role may lack, and then finds nothing.
func (w *kubeDialer) warning(ctx context.Context, name string) string {
	events, _ := w.list(ctx, "events", url.Values{"fieldSelector": {"type=Warning,involvedObject.name=" + name}})
	return events.Get("@reverse|0.message").Str
}

func (w *kubeDialer) lastWarning(ctx context.Context) string {
	if w.pod != "" {
		if message := w.warning(ctx, w.pod); message != "" {
			return fmt.Sprintf("; %.500s", message)
		}
	}
	return ""
}

func (w *kubeDialer) whyNoPod(ctx context.Context, waited time.Duration) (cause string, err error) {
	const usual = 3 * time.Second
	if waited < usual {
		return "its Job has no pod yet", nil
	}
	refusal := w.warning(ctx, w.jobName())
	if strings.Contains(refusal, "forbidden") && !strings.Contains(refusal, "exceeded quota") {
		return "", permanentf("its pod is not admitted: %.1000s", refusal)
	}
	return fmt.Sprintf("its pod is not admitted: %.1000s", cmp.Or(refusal, w.caveat, "no event says why")), nil
}

// whyPending returns an error if waiting is of no use.
func whyPending(pod gjson.Result) (cause string, err error) {
	if ended := endOf(pod); ended != nil {
		return "", errors.New(ended.Cause)
	}
	if condition := pod.Get(`status.conditions.#(type=="PodScheduled")`); condition.Get("status").Str == "False" {
		return fmt.Sprintf("its pod cannot be scheduled (%s): %.1000s", condition.Get("reason").Str,
			strings.TrimSuffix(condition.Get("message").Str, ".")), nil
	}
	cause = "its pod is starting"
	for _, status := range statusesOf(pod) {
		if waiting := status.Get("state.waiting"); waiting.Get("message").Exists() {
			cause = fmt.Sprintf("the image %s of its container %s does not start (%s): %.1000s", status.Get("image").Str,
				status.Get("name").Str, waiting.Get("reason").Str, waiting.Get("message").Str)
			if slices.Contains(hopeless, waiting.Get("reason").Str) || mentions(errors.New(cause), refusedPulls...) {
				return "", permanent{errors.New(cause)}
			}
		}
	}
	return cause, nil
}

// disruptionOf says why a pod is being ended from outside, or nothing.
func disruptionOf(pod gjson.Result) string {
	name, condition := pod.Get("metadata.name").Str, pod.Get(`status.conditions.#(type=="DisruptionTarget")`)
	switch {
	case pod.Get("status.reason").Str == "Evicted":
		return fmt.Sprintf("its pod %s was evicted: %.1000s", name, strings.TrimRight(pod.Get("status.message").Str, ". "))
	case condition.Get("status").Str == "True":
		return fmt.Sprintf("its pod %s was evicted (%s): %.1000s", name, condition.Get("reason").Str,
			strings.TrimRight(condition.Get("message").Str, ". "))
	case pod.Get("metadata.deletionTimestamp").Exists():
		return fmt.Sprintf("its pod %s was deleted", name)
	default:
		return ""
	}
}

// endOf returns nil unless the pod has failed, or the job's container has ended.
func endOf(pod gjson.Result) *daemonGone {
	ended := &daemonGone{Code: shared.CodeTargetLost, Cause: disruptionOf(pod), IsStopped: true}
	for _, status := range statusesOf(pod) {
		name, end := status.Get("name").Str, status.Get("state.terminated")
		switch {
		case !end.Exists(),
			name != jobContainer && (end.Get("exitCode").Int() == 0 || pod.Get("status.phase").Str != "Failed"):
			continue
		case ended.Cause != "":
		case end.Get("reason").Str == "OOMKilled":
			ended.Code, ended.Cause = shared.CodeLimitExceeded, "its pod ran out of memory (OOMKilled)"
		case end.Get("reason").Str == "StartError":
			ended.Cause = fmt.Sprintf("its container %s did not start; an image without sh needs helperImage: %.1000s", name,
				end.Get("message").Str)
		default:
			ended.Cause = fmt.Sprintf("its container %s ended with status %d (%s)", name, end.Get("exitCode").Int(),
				end.Get("reason").Str)
		}
		return ended
	}
	if pod.Get("status.phase").Str == "Failed" {
		ended.Cause = cmp.Or(ended.Cause,
			fmt.Sprintf("its pod failed (%s): %.1000s", pod.Get("status.reason").Str, pod.Get("status.message").Str))
		return ended
	}
	return nil
}
