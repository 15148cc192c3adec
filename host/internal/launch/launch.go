// Package launch starts one plugin process, negotiates with it, and ends it.
package launch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	goplugin "github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/mask"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"
)

const (
	defaultStartTimeout = 10 * time.Second
	// exitTimeout is a little over the time that go-plugin gives a plugin before it kills it.
	exitTimeout = 3 * time.Second
	// A socket's path may have 103 bytes on macOS, and go-plugin adds up to 38.
	maxSocketParent = 64
)

// UnfitError is a failure that another attempt with the same file would meet again.
type UnfitError string

func (e UnfitError) Error() string { return string(e) }

// SetupError is a failure that lies with the machine or the host's settings, which another file would not mend.
type SetupError string

func (e SetupError) Error() string { return string(e) }

// Spec says what to start.
type Spec struct {
	Path string
	// SHA256, in hex, is checked first if set.
	SHA256      string
	AdaptersDir string
	// Replaceable is true when the file may be overwritten while the plugin runs.
	Replaceable bool
	// Timeout bounds the handshake. 0 means 10 seconds.
	Timeout time.Duration
	Logger  hclog.Logger
}

// Plugin is a running plugin process.
type Plugin struct {
	Adapter     shared.Adapter
	Description shared.Description
	Protocol    int

	client  *goplugin.Client
	process *process
	// attachment takes their place for a plugin that this host did not start.
	attachment io.Closer
}

// Start launches the plugin and asks it to describe itself. ctx bounds only the start.
func Start(ctx context.Context, spec Spec) (*Plugin, error) {
	spec.Timeout = cmp.Or(spec.Timeout, defaultStartTimeout)
	ctx, cancel := context.WithTimeout(ctx, spec.Timeout)
	defer cancel()
	p := &Plugin{process: newProcess(spec)}
	p.client = goplugin.NewClient(&goplugin.ClientConfig{
		HandshakeConfig:  transport.Handshake(),
		VersionedPlugins: transport.Plugins(),
		AllowedProtocols: []goplugin.Protocol{goplugin.ProtocolGRPC},
		GRPCDialOptions:  transport.DialOptions(),
		// A command runs as the plugin's user, so the socket's permissions would not keep it out.
		AutoMTLS:         true,
		SkipHostEnv:      true,
		UnixSocketConfig: &goplugin.UnixSocketConfig{TempDir: socketParent()},
		// After the handshake, go-plugin carries what the adapter writes to os.Stdout and os.Stderr.
		SyncStdout: p.process.log.writer(),
		SyncStderr: p.process.log.writer(),
		// go-plugin logs each expected exit as an error. The host logs what matters.
		Logger: hclog.NewNullLogger(),
		RunnerFunc: func(_ hclog.Logger, handshake *exec.Cmd, socketDir string) (runner.Runner, error) {
			p.process.prepare(handshake.Env, socketDir)
			return p.process, nil
		},
	})
	// Killing the process is what interrupts go-plugin.
	keep := context.AfterFunc(ctx, p.Kill)
	err := p.connect(ctx)
	if !keep() && err == nil {
		err = ctx.Err()
	}
	// The one connection is made. Without its socket, no other program can reach the plugin, and no file can be left.
	p.process.removeFiles()
	if err != nil {
		p.Kill()
		p.Stop()
		return nil, p.explain(ctx, err)
	}
	return p, nil
}

func socketParent() string {
	dir, err := filepath.Abs(os.TempDir())
	if (err != nil || len(dir) > maxSocketParent) && filepath.Separator == '/' {
		return "/tmp"
	}
	return dir
}

func (p *Plugin) connect(ctx context.Context) error {
	connection, err := p.client.Client()
	if err != nil {
		return err
	}
	dispensed, err := connection.Dispense(transport.PluginName)
	if err != nil {
		return err
	}
	p.Adapter, p.Protocol = dispensed.(shared.Adapter), p.client.NegotiatedVersion()
	p.Description, err = p.Adapter.Describe(ctx)
	if !slices.Contains(p.Description.Capabilities, shared.CapabilityMasking) {
		p.Adapter = mask.Adapter(p.Adapter) // It was built on another SDK.
	}
	return err
}

// verify checks the file that is about to be executed.
func verify(path, checksum string) error {
	if checksum == "" {
		return nil
	}
	expected, _ := hex.DecodeString(checksum)
	matches, err := (&goplugin.SecureConfig{Checksum: expected, Hash: sha256.New()}).Check(path)
	if err == nil && !matches {
		return UnfitError("its SHA-256 checksum is not the one recorded when it was installed; install it again")
	}
	return err
}

// Exited returns a channel that closes when the process has ended.
func (p *Plugin) Exited() <-chan struct{} {
	if p.attachment != nil {
		return nil
	}
	return p.process.exited
}

// ExitStatus says how the process ended. Call it after Exited has closed.
func (p *Plugin) ExitStatus() string { return p.process.cmd.ProcessState.String() }

// LastWords returns the line of the plugin's log that best explains its end. It may be about any of its runs.
func (p *Plugin) LastWords() string { return p.process.log.lastWords() }

// Kill ends the process at once.
func (p *Plugin) Kill() {
	_ = p.process.Kill(context.Background())
}

// Stop asks the process to end, kills it if it does not, and releases the connection. Calls in flight are cut.
func (p *Plugin) Stop() {
	if p.attachment != nil {
		_ = p.attachment.Close()
		return
	}
	// go-plugin would wait for ever on a process that is stopped.
	overdue := time.AfterFunc(exitTimeout, p.Kill)
	defer overdue.Stop()
	p.client.Kill()
}

// Attach connects to a plugin that was started with -debug. Stop only disconnects.
func Attach(ctx context.Context, address string) (*Plugin, error) {
	adapter, connection, err := transport.Attach(address)
	if err != nil {
		return nil, err
	}
	p := &Plugin{Adapter: adapter, attachment: connection}
	if p.Description, err = adapter.Describe(ctx); err != nil {
		p.Stop()
		return nil,
			fmt.Errorf("no plugin answers at %s; start it with -debug, or attach to nothing (%s)", address, err.Error())
	}
	return p, nil
}

// go-plugin's errors have no types.
var versionMismatch = regexp.MustCompile(`incompatible API version with plugin\. Plugin version: (\d+)`)

// explain words a failed start for whoever put the file there.
func (p *Plugin) explain(ctx context.Context, err error) error {
	if match := versionMismatch.FindStringSubmatch(err.Error()); match != nil {
		return p.explainMismatch(match[1])
	}
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return SetupError(fmt.Sprintf(
			"it did not complete the plugin handshake within %v; on a slow or busy machine, allow longer with ADAPTER_HOST_START_TIMEOUT, or Options.StartTimeout in Go",
			p.process.spec.Timeout,
		))
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, syscall.ENOEXEC):
		return UnfitError("it is not a program for this system, or is incomplete")
	case p.process.socketDir == "" && errors.As(err, new(*fs.PathError)):
		return SetupError(fmt.Sprintf(
			"its socket cannot be made in the temporary directory %s (%v); create that, or set TMPDIR to a writable one",
			socketParent(), errors.Unwrap(err)))
	case p.process.ID() == "":
		return err
	case strings.Contains(err.Error(), "Unrecognized remote plugin message"),
		strings.Contains(err.Error(), "exited before"):
		return fmt.Errorf("it is not an adapter plugin, or is incomplete: it gave no handshake (%s)", p.process.ending())
	default:
		return fmt.Errorf("the handshake failed: %w (%s)", err, p.process.ending())
	}
}

func (p *Plugin) explainMismatch(announced string) error {
	own := slices.Sorted(maps.Keys(transport.Plugins()))
	// With nothing in common, a plugin announces its lowest version.
	lowest, _ := strconv.Atoi(announced)
	outdated := "plugin"
	if lowest > own[0] {
		outdated = "host"
	}
	theirs := announced
	if offered := p.process.log.offered(); offered != "" {
		theirs = offered
	}
	return UnfitError(fmt.Sprintf("the plugin speaks protocol %s and this host speaks protocol %s; upgrade the %s",
		strings.ReplaceAll(theirs, ",", ", "), strings.ReplaceAll(strings.Trim(fmt.Sprint(own), "[]"), " ", ", "), outdated))
}
