package launch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// lastOutputWait is how long a dead plugin's pipes stay open, should a descendant hold them.
const lastOutputWait = 100 * time.Millisecond

// process is a go-plugin runner. The stock one shares the host's stdin with the plugin, kills a single pid, and waits
// for ever on pipes that a descendant holds.
type process struct {
	spec      Spec
	program   func() (string, error)
	log       *pluginLog
	env       []string
	socketDir string
	stdout    *os.File
	// exited closes once the process is reaped and its last words are read.
	exited chan struct{}

	mu             sync.Mutex
	cmd            *exec.Cmd
	killed, reaped bool
}

func newProcess(spec Spec) *process {
	p := &process{
		spec:   spec,
		log:    &pluginLog{logger: spec.Logger.Named(filepath.Base(spec.Path))},
		exited: make(chan struct{}),
	}
	p.program = sync.OnceValues(func() (string, error) { return verifiedProgram(spec) })
	go func() { _, _ = p.program() }() // Meanwhile, go-plugin makes its certificate.
	return p
}

func (p *process) prepare(handshake []string, socketDir string) {
	// When this host is itself a plugin, its own go-plugin settings must not pass on.
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "PLUGIN_MULTIPLEX_GRPC=") || strings.HasPrefix(entry, "PLUGIN_UNIX_SOCKET_GROUP=")
	})
	p.env = slices.Concat(inherited, handshake, []string{shared.EnvAdaptersDir + "=" + p.spec.AdaptersDir})
	p.socketDir = socketDir
}

// removeFiles removes the socket and the private copy, which a running plugin no longer needs.
func (p *process) removeFiles() {
	_ = os.RemoveAll(p.socketDir)
	p.removeCopy()
}

func (p *process) removeCopy() {
	if path, _ := p.program(); path != p.spec.Path {
		_ = os.RemoveAll(filepath.Dir(path))
	}
}

// verifiedProgram returns the file to execute.
func verifiedProgram(spec Spec) (string, error) {
	path := spec.Path
	if spec.Replaceable {
		path = cmp.Or(privateCopy(path), path)
	}
	return path, verify(path, spec.SHA256)
}

func (p *process) Start(context.Context) error {
	path, err := p.program()
	if err != nil {
		return err
	}
	defer p.removeCopy()
	stdout, stdoutEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stdoutEnd.Close()
	stderr, stderrEnd, err := os.Pipe()
	if err == nil {
		defer stderrEnd.Close()
		// A file that was just written may still be open in a child that some other goroutine has forked.
		for pause := time.Millisecond; ; pause *= 2 {
			err = p.spawn(&exec.Cmd{
				Path:        path,
				Args:        []string{p.spec.Path},
				Env:         p.env,
				Stdout:      stdoutEnd,
				Stderr:      stderrEnd,
				SysProcAttr: detached(),
			})
			if !errors.Is(err, syscall.ETXTBSY) || pause > 256*time.Millisecond {
				break
			}
			time.Sleep(pause)
		}
	}
	if err != nil {
		_, _ = stdout.Close(), stderr.Close()
		return err
	}
	p.stdout = stdout
	go p.wait(stderr)
	return nil
}

func (p *process) spawn(cmd *exec.Cmd) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.killed {
		return context.Canceled
	}
	err := start(cmd)
	if err == nil {
		p.cmd = cmd
	}
	return err
}

func (p *process) wait(stderr *os.File) {
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		p.log.relay(stderr)
	}()
	_ = p.cmd.Wait()
	p.mu.Lock()
	killGroup(p.cmd.Process) // A group keeps its id for as long as it has members.
	p.reaped = true
	p.mu.Unlock()
	select {
	case <-relayed:
	case <-time.After(lastOutputWait):
	}
	_ = stderr.Close()
	_ = p.stdout.SetReadDeadline(time.Now().Add(lastOutputWait))
	close(p.exited)
}

func (p *process) Kill(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.killed = true
	if p.cmd != nil && !p.reaped {
		killGroup(p.cmd.Process)
	}
	return nil
}

// Wait is called by go-plugin once it has read stdout to its end.
func (p *process) Wait(context.Context) error {
	<-p.exited
	return p.stdout.Close()
}

func (p *process) ending() string {
	if words := p.log.lastWords(); words != "" {
		return p.cmd.ProcessState.String() + "; its last words: " + words
	}
	return p.cmd.ProcessState.String()
}

func (p *process) ID() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cmd == nil {
		return ""
	}
	return strconv.Itoa(p.cmd.Process.Pid)
}

func (p *process) Name() string { return p.spec.Path }

func (p *process) Stdout() io.ReadCloser { return p.stdout }

// Stderr is empty, because pluginLog reads the real one.
func (*process) Stderr() io.ReadCloser { return io.NopCloser(strings.NewReader("")) }

func (*process) Diagnose(context.Context) string { return "" }

func (*process) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (*process) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}
