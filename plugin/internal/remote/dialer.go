package remote

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/config"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// dialer leads to one daemon.
type dialer interface {
	// Open starts it, and returns the first connection.
	Open(ctx context.Context) (io.ReadWriteCloser, error)
	// Reopen returns another, or an *daemonGone if there is no daemon any more.
	Reopen(ctx context.Context) (io.ReadWriteCloser, error)
	// Explain says why the daemon was told to end, or nothing.
	Explain(ctx context.Context) string
	// Close removes what Open has made there. With owesStop, the daemon may not have heard that a run is to end.
	Close(owesStop bool)
}

// Destination is what a dialer is for.
type Destination struct {
	Target config.Target
	// Session names the daemon, and Release is the plugin's.
	Session, Release string

	// The rest is the run's, on Kubernetes, where each has its own daemon.
	RunID, AgentID string
	Timeout, Grace time.Duration
	MemoryMB       float64
	OnWait         func(sentence string)
}

// newDialer opens nothing yet.
func newDialer(order Destination) dialer {
	if order.Target.IsSSH() {
		return &sshDialer{Destination: order}
	}
	return &kubeDialer{Destination: order}
}

// daemonGone is the error for a daemon that is gone.
type daemonGone struct {
	Code shared.ErrorCode
	// Cause is a clause.
	Cause string
	// IsStopped is true when its runs' processes are known to be gone too.
	IsStopped bool
}

func (e *daemonGone) Error() string { return e.Cause }

// permanent marks a cause that trying again does not cure.
type permanent struct{ error }

func permanentf(format string, args ...any) error { return permanent{fmt.Errorf(format, args...)} }

// isTransient reports whether a failure to reach a target may pass by itself.
func isTransient(err error) bool { return !errors.As(err, new(permanent)) }

// mentions reports whether there is an error whose text has one of the phrases.
func mentions(err error, phrases ...string) bool {
	return err != nil &&
		slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

func pause(ctx context.Context, duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
}

const keptStderrBytes, carrierPipeBytes = 4 << 10, 1 << 20

// carrier is the input and output of a running ssh or kubectl.
type carrier struct {
	*bufio.Reader
	io.Writer
	name   string
	stderr process.Tail
	exited chan struct{}
	hangUp func()
	// noise is the last line that was not ours, which may be a login script's.
	noise string
}

// lastLines returns the last few lines of a program's stderr as one, once the program has been waited for.
func lastLines(stderr *process.Tail) string {
	text, _ := stderr.Text(keptStderrBytes)
	lines := strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
	return strings.TrimRight(fmt.Sprintf("%.1000s", strings.Join(lines[max(len(lines)-3, 0):], "; ")), ". ")
}

func command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.WaitDelay = time.Second // A shared connection's master keeps stderr open.
	detach(cmd)
	return cmd
}

func cannotStart(args []string, err error) error {
	if missing, isMissing := errors.AsType[*exec.Error](err); isMissing {
		err = missing.Err
	}
	return permanentf("%s cannot be started: %v", args[0], fault.Cause(err))
}

func startCarrier(args []string) (*carrier, error) {
	theirInput, input, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirInput.Close()
	output, theirOutput, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, input.Close())
	}
	defer theirOutput.Close()
	process.WidenPipe(output, carrierPipeBytes)
	ctx, kill := context.WithCancel(context.Background())
	c := &carrier{
		Reader: bufio.NewReader(output),
		Writer: input,
		name:   filepath.Base(args[0]),
		exited: make(chan struct{}),
	}
	c.stderr.Limit = keptStderrBytes
	c.hangUp = sync.OnceFunc(func() {
		kill()
		_, _ = input.Close(), output.Close()
	})
	cmd := command(ctx, args)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = theirInput, theirOutput, &c.stderr
	if err := cmd.Start(); err != nil {
		c.hangUp()
		return nil, cannotStart(args, err)
	}
	go func() {
		_ = cmd.Wait() // Its status says nothing.
		close(c.exited)
	}()
	return c, nil
}

// Close ends the process.
func (c *carrier) Close() error {
	c.hangUp()
	<-c.exited
	return nil
}

// next returns our next line's first word, and the rest.
func (c *carrier) next() (word, rest string, err error) {
	for {
		line, err := c.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return "", "", c.failure()
		}
		if _, ours, isOurs := strings.Cut(string(line), mark); isOurs {
			word, rest, _ = strings.Cut(strings.TrimSpace(ours), " ")
			return word, rest, nil
		}
		c.noise = cmp.Or(strings.TrimSpace(string(line)), c.noise)
	}
}

// failure is for a carrier whose output has ended. It waits a moment for the last words.
func (c *carrier) failure() error {
	select {
	case <-c.exited:
	case <-time.After(time.Second):
	}
	_ = c.Close()
	return errors.New(cmp.Or(lastLines(&c.stderr), fmt.Sprintf("%.200s", c.noise), c.name+" ended without a word"))
}

// connect runs a program until greet has brought it to the link's first frame.
func connect(ctx context.Context, args []string, greet func(*carrier) error) (io.ReadWriteCloser, error) {
	c, err := startCarrier(args)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, c.hangUp)
	err = greet(c)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// guard is a process that runs a command when the plugin dies, unless it has been disarmed. It tries until that
// succeeds, is refused, or has failed for about as long as the target waits by itself.
type guard struct {
	cmd   *exec.Cmd
	alive io.WriteCloser
}

// startGuard takes the command's input. It returns nil without a shell here, and the daemon's own clock must then do.
func startGuard(patience time.Duration, input string, args []string) *guard {
	const script = `input=$1 end=$2; shift 2; read -r _ && exit; end=$(($(date +%s) + end))
until said=$(printf %s "$input" | "$@" 2>&1) || [ "$(date +%s)" -gt $end ]; do
case $said in *"Permission denied"* | *"verification failed"* | *"(NotFound)"* | *"(Forbidden)"*) exit ;; esac; sleep 2; done`
	seconds := strconv.FormatInt(wholeSeconds(patience), 10)
	g := &guard{cmd: command(context.Background(), append([]string{"sh", "-c", script, "guard", input, seconds}, args...))}
	var err error
	if g.alive, err = g.cmd.StdinPipe(); err != nil || g.cmd.Start() != nil {
		return nil
	}
	return g
}

func (g *guard) disarm() {
	if g != nil {
		_, _ = io.WriteString(g.alive, "\n")
		_ = g.cmd.Wait()
	}
}

// fire has the command run now, in the background, and for longer than the plugin lives if need be.
func (g *guard) fire() {
	if g != nil {
		_ = g.alive.Close()
		go func() { _ = g.cmd.Wait() }()
	}
}
