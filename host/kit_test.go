//go:build linux

package host_test

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const oddPlugin = testbed.Module + "/host/testdata/odd-plugin"

// kit is a host with an empty adapters directory. At the end it shows that the host left no process and no file.
type kit struct {
	*testing.T
	*host.Host
	dir, work string
}

func newKit(t *testing.T, options host.Options) *kit {
	t.Helper()
	k := &kit{T: t, dir: testbed.Dir(t), work: testbed.Dir(t)}
	options.Dir = k.dir
	temp, err := os.MkdirTemp("", "host")
	k.must(err)
	t.Setenv("TMPDIR", temp)
	k.Host, err = host.New(options)
	k.must(err)
	t.Cleanup(func() {
		k.Close()
		if left := testbed.Descendants(os.Getpid()); len(left) > 0 {
			t.Errorf("processes are left: %v", left)
		}
		testbed.Until(t, "TMPDIR to be empty", func() bool { return os.Remove(temp) == nil })
	})
	return k
}

// withPlugin is a kit that has release 1.0.0 installed.
func withPlugin(t *testing.T, options host.Options) *kit {
	t.Helper()
	k := newKit(t, options)
	k.install("1.0.0")
	return k
}

func withOddPlugin(t *testing.T, options host.Options) *kit {
	k := newKit(t, options)
	_, err := k.Install(t.Context(), testbed.Build(t, oddPlugin))
	k.must(err)
	return k
}

// otherHost is a second host of the kit's directory.
func (k *kit) otherHost() *host.Host {
	h, err := host.New(host.Options{Dir: k.dir})
	k.must(err)
	k.Cleanup(h.Close)
	return h
}

func (k *kit) must(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *kit) install(version string) string {
	k.Helper()
	plugin, err := k.Install(k.Context(), testbed.Plugin(k, version))
	k.must(err)
	return plugin.Path
}

func (k *kit) write(name string, content []byte) string {
	path := filepath.Join(k.dir, name)
	k.must(os.WriteFile(path, content, 0o755))
	return path
}

func (k *kit) shell(line string) shared.Request {
	config, _ := json.Marshal(map[string]any{"command": line, "shell": true, "graceSec": 0.2})
	return shared.Request{Config: config, BaseDir: k.work}
}

// execute calls onStdout, if not nil, for each piece of stdout.
func (k *kit) execute(ctx context.Context, req shared.Request, onStdout func(string)) shared.Result {
	result, err := k.Adapter("process").Execute(ctx, req, func(event shared.Event) {
		if len(event.Stdout) > 0 && onStdout != nil {
			onStdout(string(event.Stdout))
		}
	})
	if err != nil {
		return host.ResultOf(err)
	}
	return result
}

func (k *kit) run(config string) shared.Result {
	return k.execute(k.Context(), shared.Request{Config: []byte(config), BaseDir: k.work}, nil)
}

func versionOf(result shared.Result) string {
	return gjson.GetBytes(result.ResultJSON, "adapterVersion").Str
}

// serving does a run, which must succeed, and returns the release that did it.
func (k *kit) serving() string {
	k.Helper()
	result := k.run(`{"command":"true"}`)
	k.want(result, "")
	return versionOf(result)
}

func (k *kit) wantServing(version string) {
	k.Helper()
	if got := k.serving(); got != version {
		k.Errorf("%s serves, want %s", got, version)
	}
}

func (k *kit) untilServing(version string) {
	k.Helper()
	testbed.Until(k, version+" to serve", func() bool { return k.serving() == version })
}

func (k *kit) want(result shared.Result, code shared.ErrorCode, mentions ...string) {
	k.Helper()
	if result.ErrorCode != code {
		k.Errorf("the error code is %q (%s), want %q", result.ErrorCode, result.ErrorMessage, code)
	}
	k.mentions(result.ErrorMessage, mentions...)
}

func (k *kit) mentions(text string, parts ...string) {
	k.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			k.Errorf("%q lacks %q", text, part)
		}
	}
}

// skipped returns why the file at path is not used.
func (k *kit) skipped(path string) (reasons string) {
	plugins, err := k.Plugins(k.Context())
	k.must(err)
	for _, plugin := range plugins {
		if plugin.Path == path {
			reasons += plugin.Skipped
		}
	}
	return reasons
}

// pluginPIDs are the children of this process.
func pluginPIDs() (pids []int) {
	for _, p := range testbed.Descendants(os.Getpid()) {
		if p.Parent == os.Getpid() && strings.Contains(p.Command, "paperclip-adapter-") {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

// serveLoopback handles each connection to a new port, and then closes it.
func serveLoopback(tb testing.TB, handle func(net.Conn)) (port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}
