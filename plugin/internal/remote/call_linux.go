package remote

import (
	"context"
	"encoding/gob"
	"fmt"
	"os"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/transport"

	"github.com/hashicorp/yamux"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// daemonCall is the adapter that the daemon serves on one stream. It makes a request one of this machine's.
type daemonCall struct {
	*daemon
	header Header
	work   *workplace
	// answered lets the daemon end, without waiting for the client to close the stream.
	answered func()
}

func (d *daemon) answer(stream *yamux.Stream, answered func()) {
	defer answered()
	conn := newCallConn(stream)
	defer conn.Close()
	c := &daemonCall{daemon: d, work: &workplace{}, answered: answered}
	defer c.work.remove()
	from := gob.NewDecoder(conn.reader)
	if from.Decode(&c.header) != nil {
		return
	}
	problem, err := c.work.receive(from, c.work.open(d.dir, d.engine, c.header))
	if c.header.Gateway != "" && problem == nil {
		if _, err := c.api(); err != nil {
			problem = fault.New(shared.CodeSpawnFailed, "The way to Paperclip cannot listen on the target: %v.", err)
		}
	}
	if err != nil || problem != nil {
		c.work.remove()
	}
	if err == nil && gob.NewEncoder(conn).Encode(uploadAnswer{problem}) == nil && problem == nil {
		_ = transport.ServeConn(c, conn) // Describe does not fail.
	}
}

func (c *daemonCall) Describe(context.Context) (shared.Description, error) {
	return shared.Description{Capabilities: []string{shared.CapabilityStdin}}, nil
}

func (c *daemonCall) TestEnvironment(_ context.Context, req shared.Request) (shared.Report, error) {
	defer c.answered()
	defer c.work.remove()
	return c.engine.Test(c.localize(req), c.header.RemoteInput), nil
}

// localize gives a request this machine's variables, paths and way to Paperclip.
func (c *daemonCall) localize(req shared.Request) shared.Request {
	if c.header.Gateway != "" {
		req.APIURL, _ = c.api() // answer has seen it work.
		here := strings.NewReplacer(c.header.Gateway, req.APIURL).Replace
		for name, value := range req.RunEnv {
			req.RunEnv[name] = here(value)
		}
		for i, server := range req.MCPServers {
			req.MCPServers[i].URL = here(server.URL)
		}
	}
	for i, input := range inputsOf(&req) {
		input.Path = c.work.inputPath(i)
	}
	req.HostEnv, req.BaseDir = os.Environ(), c.work.base
	return req
}

func (c *daemonCall) Execute(ctx context.Context, req shared.Request, sink shared.Sink) (shared.Result, error) {
	defer c.answered()
	defer c.work.remove()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.evicted, cancel)()
	killsBefore := countOOMKills()
	result := c.engine.Run(ctx, c.localize(req), c.header.RemoteInput, func(event shared.Event) {
		if event.Spawned == nil { // A pid of this machine's would name another process on the plugin's.
			sink.Send(event)
		}
	})
	noteOOMKills(&result, countOOMKills()-killsBefore)
	if c.evicted.Err() != nil && result.ErrorCode == shared.CodeCancelled {
		result.ErrorMessage = evictedMessage
	}
	return result, nil
}

// countOOMKills is for a daemon that is a container's main process, whose cgroup is then the run's own.
func countOOMKills() (count int) {
	if !strings.HasSuffix(os.Args[0], "/bin/plugin") {
		return 0
	}
	for _, path := range []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"} {
		text, _ := os.ReadFile(path)
		_, rest, _ := strings.Cut(string(text), "\noom_kill ")
		_, _ = fmt.Sscan(rest, &count)
	}
	return count
}

func noteOOMKills(result *shared.Result, count int) {
	const sentence = "Its pod ran out of memory, and the kernel killed a process (OOMKilled)."
	switch {
	case count == 0:
	case result.ErrorCode == shared.CodeKilledBySignal,
		result.ErrorCode == shared.CodeExitNonzero,
		result.ErrorCode == shared.CodePluginLost:
		result.ErrorCode, result.ErrorMessage = shared.CodeLimitExceeded,
			sentence+" Raise limits.memoryMB, or the target's resources. "+result.ErrorMessage
	default:
		result.LeftOut = append(result.LeftOut, sentence)
	}
}
