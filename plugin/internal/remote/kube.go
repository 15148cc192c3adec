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
	"slices"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const callTimeout = 30 * time.Second

// kubeWay is one Job, whose pod's main process is the daemon. Its calls name their paths, which spares kubectl discovery.
type kubeWay struct {
	Destination
	namespace, pod string
	// caveat is what the server said of the Job when it took it.
	caveat string
	disarm func()
}

func (w *kubeWay) args(args ...string) []string {
	k := w.Target.Kubernetes
	all := []string{cmp.Or(k.Program, "kubectl")}
	for _, flag := range [][2]string{{"--kubeconfig=", k.Kubeconfig}, {"--context=", k.Context}, {"--namespace=", w.namespace}} {
		if flag[1] != "" {
			all = append(all, flag[0]+flag[1])
		}
	}
	return append(all, args...)
}

func (w *kubeWay) call(ctx context.Context, input []byte, args ...string) (answer []byte, warning string, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, callTimeout, errors.New("the cluster did not answer"))
	defer cancel()
	var stderr lastBytes
	cmd := command(ctx, w.args(args...))
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(input), &stderr, 5*time.Second
	answer, err = cmd.Output()
	switch cause := stderr.cause(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay): // A login plugin may have left a process that has the pipes.
		err = nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case !errors.As(err, new(*exec.ExitError)):
		err = cannotStart(cmd.Args, err)
	case slices.ContainsFunc([]string{"(Forbidden)", "(NotFound)", "(BadRequest)", " is invalid", "error: "}, func(sign string) bool { return strings.Contains(cause, sign) }):
		err = permanent{errors.New(cause)}
	default:
		err = errors.New(cmp.Or(cause, err.Error()))
	}
	return answer, stderr.cause(), err
}

func (w *kubeWay) jobs() string {
	return "/apis/batch/v1/namespaces/" + url.PathEscape(w.namespace) + "/jobs"
}

func (w *kubeWay) list(ctx context.Context, kind string, query url.Values) (gjson.Result, error) {
	answer, _, err := w.call(ctx, nil, "get", "--raw", "/api/v1/namespaces/"+url.PathEscape(w.namespace)+"/"+kind+"?"+query.Encode())
	return gjson.GetBytes(answer, "items"), err
}

// findPod returns nothing if the Job has none.
func (w *kubeWay) findPod(ctx context.Context) (gjson.Result, error) {
	pods, err := w.list(ctx, "pods", url.Values{"labelSelector": {sessionLabel + "=" + w.Session}})
	if w.pod == "" {
		return pods.Get("0"), err
	}
	return pods.Get(`#(metadata.name=="` + w.pod + `")`), err
}

func (w *kubeWay) deletion() []string {
	return []string{"delete", "--raw", w.jobs() + "/" + w.jobName() + "?propagationPolicy=Background"}
}

// create may ask twice, because the Job's name makes that harmless.
func (w *kubeWay) create(ctx context.Context) (err error) {
	w.namespace = w.Target.Kubernetes.Namespace
	if w.namespace == "" {
		answer, _, err := w.call(ctx, nil, "config", "view", "--minify", "--output=jsonpath={.contexts[0].context.namespace}")
		if err != nil {
			return err
		}
		w.namespace = cmp.Or(string(answer), "default")
	}
	w.disarm = guard("", w.args(w.deletion()...))
	for range 2 {
		// An unknown field of a podTemplate would otherwise be dropped in silence.
		if _, w.caveat, err = w.call(ctx, w.job(), "create", "--raw", w.jobs()+"?fieldValidation=Strict", "-f", "-"); err == nil || strings.Contains(err.Error(), "(AlreadyExists)") {
			return nil
		} else if !IsTransient(err) {
			break
		}
	}
	return err
}

func (w *kubeWay) exec(container string, args ...string) []string {
	return w.args(append([]string{"exec", "--stdin", w.pod, "--container=" + container, "--"}, args...)...)
}

func (w *kubeWay) Open(ctx context.Context) (io.ReadWriteCloser, error) {
	if err := w.create(ctx); err != nil {
		return nil, err
	}
	if w.Target.Kubernetes.HelperImage == "" {
		return w.upload(ctx, jobContainer, signalScript+`; exec "$f" `+shellquote.Join(w.attachArgs(ModeAwait)...), Ready)
	}
	// The word comes first, because the helper's end would cut it off.
	helper, err := w.upload(ctx, helperContainer, say(Installed)+"; read -r _; "+signalScript, Installed)
	if err != nil {
		return nil, err
	}
	_, _ = io.WriteString(helper, "\n")
	err = w.awaitRunning(ctx, jobContainer)
	_ = helper.Close()
	if err != nil {
		return nil, err
	}
	return w.persist(ctx, func(ctx context.Context) (io.ReadWriteCloser, error) { return w.attach(ctx, ModeAwait) })
}

// upload puts the binary in the pod, and then runs a script.
func (w *kubeWay) upload(ctx context.Context, container, then, until string) (io.ReadWriteCloser, error) {
	if err := w.awaitRunning(ctx, container); err != nil {
		return nil, err
	}
	return w.persist(ctx, func(ctx context.Context) (io.ReadWriteCloser, error) {
		return connect(ctx, w.exec(container, "sh", "-c", greeter), func(c *carrier) error {
			_, system, err := c.next()
			if err != nil {
				return err
			}
			b, err := w.binaryFor(system)
			if err != nil {
				return err
			}
			return w.install(c, fmt.Sprintf(`f=%s; mkdir -p "${f%%/*}"; %s; %s`, shellquote.Join(w.program()), fetchScript(b), then), b, until)
		})
	})
}

// persist tries a few times, unless the pod has ended.
func (w *kubeWay) persist(ctx context.Context, attempt func(context.Context) (io.ReadWriteCloser, error)) (conn io.ReadWriteCloser, err error) {
	for range 3 {
		limited, cancel := context.WithTimeoutCause(ctx, 2*time.Minute, errors.New("its pod did not answer"))
		conn, err = attempt(limited)
		cancel()
		if err == nil || !IsTransient(err) || ctx.Err() != nil {
			break
		}
		if strings.Contains(err.Error(), "(Forbidden)") {
			return nil, permanent{err}
		}
		if ended := w.ending(ctx); ended != nil {
			return nil, errors.New(ended.Cause)
		}
	}
	return conn, err
}

func (w *kubeWay) attach(ctx context.Context, mode string) (io.ReadWriteCloser, error) {
	return connect(ctx, w.exec(jobContainer, append([]string{w.program()}, w.attachArgs(mode)...)...), func(c *carrier) error { return w.await(c, executable{}, Ready) })
}

func (w *kubeWay) Reopen(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, err := w.attach(ctx, ModeResume)
	if err == nil {
		return conn, nil
	}
	if ended := w.ending(ctx); ended != nil {
		return nil, ended
	}
	return nil, errors.New(err.Error()) // Only the pod's status says why a daemon is gone, and that comes a moment later.
}

// ending returns nil while the pod may still run.
func (w *kubeWay) ending(ctx context.Context) *daemonGone {
	pod, err := w.findPod(ctx)
	if err == nil && !pod.Exists() {
		return &daemonGone{Code: shared.CodeTargetLost, Cause: fmt.Sprintf("its pod %s was deleted or evicted", w.pod)}
	}
	return endOf(pod)
}

func (w *kubeWay) Explain(ctx context.Context) string {
	pod, _ := w.findPod(ctx) // Then nothing more is known.
	return disruptionOf(pod)
}

// Close goes on trying in the background if the cluster does not answer. The guard takes over when the plugin ends.
func (w *kubeWay) Close() {
	if w.disarm == nil || w.remove() {
		return
	}
	go func() {
		for began := time.Now(); !w.remove() && time.Since(began) < time.Hour; {
			time.Sleep(10 * time.Second)
		}
		w.disarm()
	}()
}

func (w *kubeWay) remove() (isSettled bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, _, err := w.call(ctx, nil, w.deletion()...)
	isSettled = err == nil || !IsTransient(err)
	if isSettled {
		w.disarm()
	}
	return isSettled
}
