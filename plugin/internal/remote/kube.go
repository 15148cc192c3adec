package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os/exec"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const callTimeout, execTimeout = 30 * time.Second, 2 * time.Minute

var errSilentPod = errors.New("its pod did not answer")

// lastingErrors are phrases of the server's refusals, and of kubectl's about its own config. Any other error may pass.
var lastingErrors = []string{
	"(Forbidden)", "(NotFound)", "(BadRequest)", " is invalid", "You must be logged in",
	"no such file", "does not exist", "context was not found", "error loading config", "invalid configuration",
	"current-context must exist", "failed to verify certificate",
}

// kubeDialer is one Job, whose pod's main process is the daemon. Its calls name their paths, which spares kubectl
// discovery.
type kubeDialer struct {
	Destination
	namespace, pod string
	// caveat is what the server said of the Job when it took it.
	caveat string
	// mayExist is true once a request for the Job may have been granted.
	mayExist bool
	guard    *guard
}

func (w *kubeDialer) args(args ...string) []string {
	k := w.Target.Kubernetes
	all := []string{cmp.Or(k.Program, "kubectl")}
	for _, flag := range [][2]string{{"--kubeconfig=", k.Kubeconfig}, {"--context=", k.Context}, {"--namespace=", w.namespace}} {
		if flag[1] != "" {
			all = append(all, flag[0]+flag[1])
		}
	}
	return append(all, args...)
}

func (w *kubeDialer) call(
	ctx context.Context, input []byte, args ...string,
) (answer []byte, warning string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errors.New("the cluster did not answer"))
	defer cancel()
	stderr := process.Tail{Limit: keptStderrBytes}
	cmd := command(ctx, w.args(args...))
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(input), &stderr, 5*time.Second
	answer, err = cmd.Output()
	switch cause := lastLines(&stderr); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // A login plugin may have left a process that has the pipes.
		err = nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case !errors.As(err, new(*exec.ExitError)):
		err = cannotStart(cmd.Args, err)
	case mentions(errors.New(cause), lastingErrors...) && !strings.Contains(cause, "exceeded quota"):
		err = permanent{errors.New(cause)}
	default:
		err = errors.New(cmp.Or(cause, err.Error()))
	}
	return answer, lastLines(&stderr), err
}

func (w *kubeDialer) jobs() string {
	return "/apis/batch/v1/namespaces/" + url.PathEscape(w.namespace) + "/jobs"
}

func (w *kubeDialer) list(ctx context.Context, kind string, query url.Values) (gjson.Result, error) {
	answer, _, err := w.call(ctx, nil, "get", "--raw",
		"/api/v1/namespaces/"+url.PathEscape(w.namespace)+"/"+kind+"?"+query.Encode())
	return gjson.GetBytes(answer, "items"), err
}

// findPod returns nothing if the Job has none.
func (w *kubeDialer) findPod(ctx context.Context) (gjson.Result, error) {
	pods, err := w.list(ctx, "pods", url.Values{"labelSelector": {sessionLabel + "=" + w.Session}})
	if w.pod == "" {
		return pods.Get("0"), err
	}
	return pods.Get(`#(metadata.name=="` + w.pod + `")`), err
}

func (w *kubeDialer) deletion() []string {
	return []string{"delete", "--raw", w.jobs() + "/" + w.jobName() + "?propagationPolicy=Background"}
}

// create may ask twice, because the Job's name makes that harmless.
func (w *kubeDialer) create(ctx context.Context) (err error) {
	w.namespace = w.Target.Kubernetes.Namespace
	if w.namespace == "" {
		answer, _, err := w.call(ctx, nil, "config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}")
		if err != nil {
			return err
		}
		w.namespace = cmp.Or(string(answer), "default")
	}
	job, err := w.job()
	if err != nil {
		return err
	}
	w.guard = startGuard(w.Target.Disconnect+time.Minute, "", w.args(w.deletion()...))
	return fault.Retry{Attempts: 2, While: isTransient}.Do(ctx, func(int) error {
		// An unknown field of a podTemplate would otherwise be dropped in silence.
		_, w.caveat, err = w.call(ctx, job, "create", "--raw", w.jobs()+"?fieldValidation=Strict", "-f", "-")
		w.mayExist = w.mayExist || err == nil || isTransient(err) && !mentions(err, "was refused", "no such host")
		if mentions(err, "(AlreadyExists)") {
			return nil
		}
		return err
	})
}

func (w *kubeDialer) exec(container string, args ...string) []string {
	return w.args(append([]string{"exec", "--stdin", w.pod, "--container=" + container, "--"}, args...)...)
}

func (w *kubeDialer) Open(ctx context.Context) (io.ReadWriteCloser, error) {
	if err := w.create(ctx); err != nil {
		return nil, err
	}
	if w.Target.Kubernetes.HelperImage == "" {
		return w.upload(ctx, jobContainer, signalScript+`; exec "$f" `+shellquote.Join(w.attachArgs(modeAwait)...), ready)
	}
	// The word comes first, because the helper's end would cut it off.
	helper, err := w.upload(ctx, helperContainer, say(installed)+"; read -r _; "+signalScript, installed)
	if err != nil {
		return nil, err
	}
	_, _ = io.WriteString(helper, "\n")
	err = w.awaitRunning(ctx, jobContainer)
	_ = helper.Close()
	if err != nil {
		return nil, err
	}
	return w.persist(ctx, func(ctx context.Context) (io.ReadWriteCloser, error) { return w.attach(ctx, modeAwait) })
}

// upload puts the binary in the pod, and then runs a script.
func (w *kubeDialer) upload(ctx context.Context, container, then, until string) (io.ReadWriteCloser, error) {
	attempt := func(ctx context.Context) (io.ReadWriteCloser, error) {
		return connect(ctx, w.exec(container, "sh", "-c", greeter), func(c *carrier) error {
			_, system, err := c.next()
			if err != nil {
				return err
			}
			b, err := w.binaryFor(system)
			if err != nil {
				return err
			}
			script := fmt.Sprintf(`f=%s; mkdir -p "${f%%/*}"; %s; %s`, shellquote.Join(w.program()), fetchScript(b), then)
			return w.install(c, script, b, until)
		})
	}
	// A container takes commands up to a second before its pod's status says that it runs. So a pod that starts at once
	// is simply tried. The cause of any failure is found below.
	const quickStart = 2 * time.Second
	for began := time.Now(); time.Since(began) < quickStart && ctx.Err() == nil; pause(ctx, 50*time.Millisecond) {
		if w.pod == "" {
			pod, _ := w.findPod(ctx)
			w.pod = pod.Get("metadata.name").Str
		} else if conn, err := execInTime(ctx, attempt); err == nil {
			return conn, nil
		}
	}
	if err := w.awaitRunning(ctx, container); err != nil {
		return nil, err
	}
	return w.persist(ctx, attempt)
}

// execAttempt is one kubectl exec that is to end in a connection to the pod.
type execAttempt func(context.Context) (io.ReadWriteCloser, error)

func execInTime(ctx context.Context, attempt execAttempt) (io.ReadWriteCloser, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, execTimeout, errSilentPod)
	defer cancel()
	return attempt(ctx)
}

// persist tries a few times, unless the pod has ended.
func (w *kubeDialer) persist(ctx context.Context, attempt execAttempt) (conn io.ReadWriteCloser, err error) {
	var ended *daemonGone
	isWorthRetry := func(err error) bool { return ended == nil && isTransient(err) }
	err = fault.Retry{Attempts: 3, While: isWorthRetry}.Do(ctx, func(int) error {
		conn, err = execInTime(ctx, attempt)
		if mentions(err, "(Forbidden)") {
			return permanent{err}
		}
		if err != nil && isTransient(err) && ctx.Err() == nil {
			ended = w.ending(ctx)
		}
		return err
	})
	if ended != nil {
		return nil, errors.New(ended.Cause)
	}
	return conn, err
}

func (w *kubeDialer) attach(ctx context.Context, mode string) (io.ReadWriteCloser, error) {
	return connect(ctx, w.exec(jobContainer, append([]string{w.program()}, w.attachArgs(mode)...)...),
		func(c *carrier) error { return w.await(c, executable{}, ready) })
}

func (w *kubeDialer) Reopen(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, err := w.attach(ctx, modeResume)
	if err == nil {
		return conn, nil
	}
	if ended := w.ending(ctx); ended != nil {
		return nil, ended
	}
	return nil, errors.New(err.Error()) // Only the pod's status says why a daemon is gone, and that comes a moment later.
}

// ending returns nil while the pod may still run.
func (w *kubeDialer) ending(ctx context.Context) *daemonGone {
	pod, err := w.findPod(ctx)
	if err == nil && !pod.Exists() {
		return &daemonGone{Code: shared.CodeTargetLost, Cause: fmt.Sprintf("its pod %s was deleted or evicted", w.pod)}
	}
	return endOf(pod)
}

func (w *kubeDialer) Explain(ctx context.Context) string {
	pod, _ := w.findPod(ctx) // Then nothing more is known.
	return disruptionOf(pod)
}

// Close leaves the Job to the guard if the cluster does not answer.
func (w *kubeDialer) Close(bool) {
	if !w.mayExist {
		w.guard.disarm()
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if _, _, err := w.call(ctx, nil, w.deletion()...); err != nil && isTransient(err) {
		w.guard.fire()
	} else {
		w.guard.disarm()
	}
}
