package remote

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/fault"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/resolve"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// daemonCall is one stream.
type daemonCall struct {
	*daemon
	Call
	from *gob.Decoder

	mu sync.Mutex
	to *gob.Encoder
}

// tell reports no error: a link that has ended also ends the run.
func (c *daemonCall) tell(notice Notice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_ = c.to.Encode(notice)
}

func (c *daemonCall) next() (order Order, err error) {
	err = c.from.Decode(&order)
	return order, err
}

func (d *daemon) answer(stream *yamux.Stream) {
	defer stream.Close()
	c := &daemonCall{daemon: d, from: gob.NewDecoder(bufio.NewReader(stream)), to: gob.NewEncoder(stream)}
	if first, err := c.next(); err != nil || json.Unmarshal(first.Call, &c.Call) != nil {
		return
	}
	work := &workplace{}
	defer work.remove()
	in, problem := c.arrive(work)
	problem, err := work.receive(c.next, problem)
	var end End
	switch {
	case err != nil:
		return
	case problem != nil:
		end.Result = shared.Refusal(problem.Code, in.Masker.Text(problem.String()))
		end.Report = end.Result.Report()
	case c.IsTest:
		end.Report = c.engine.Test(in)
	default:
		c.tell(Notice{IsReady: true})
		if order, _ := c.next(); !order.Go {
			return
		}
		end = c.run(in)
	}
	work.remove()
	encoded, _ := Encode(end) // A result holds only valid JSON.
	c.tell(Notice{End: encoded})
}

// arrive makes the request one of this machine's.
func (c *daemonCall) arrive(work *workplace) (resolve.Input, *fault.Fault) {
	req, problem := c.Request.Request, (*fault.Fault)(nil)
	if c.Gateway != "" {
		origin, err := c.api()
		if err != nil {
			problem = fault.New(shared.CodeSpawnFailed, "The way to Paperclip cannot listen on the target: %v.", err)
		}
		here := strings.NewReplacer(c.Gateway, origin).Replace
		for name, value := range req.RunEnv {
			req.RunEnv[name] = here(value)
		}
		for i, server := range req.MCPServers {
			req.MCPServers[i].URL = here(server.URL)
		}
		req.APIURL = origin
	}
	for i := range req.Subtasks {
		req.Subtasks[i].Inputs = c.SubtaskInputs[i]
	}
	req.HostEnv = os.Environ()
	in := resolve.Parse(req)
	in.Remote = &resolve.RemoteInput{Policy: c.Policy, PolicyAt: c.PolicyAt, AgentFiles: c.AgentFiles}
	return in, cmp.Or(problem, work.open(c.dir, &in, c.IsTest && c.HasFiles))
}

func (c *daemonCall) run(in resolve.Input) End {
	ctx, cancel := context.WithCancel(c.evicted)
	defer cancel()
	kill, input := make(chan struct{}), &input{daemonCall: c, pieces: make(chan []byte, InputCredit), ended: make(chan struct{})}
	defer close(input.ended)
	in.Kill = kill
	if c.HasStdin {
		in.Stdin = input
	}
	go func() {
		defer cancel()
		for order, err := c.next(); err == nil; order, err = c.next() {
			switch {
			case order.Kill:
				close(kill)
				return
			case order.Cancel:
				cancel()
			default:
				input.pieces <- order.Data
			}
		}
	}()
	killsBefore := countOOMKills()
	result := c.engine.Run(ctx, in, func(event shared.Event) {
		if event.Spawned == nil { // A pid of this machine's would name another process on the plugin's.
			c.tell(Notice{Event: &event})
		}
	})
	noteOOMKills(&result, countOOMKills()-killsBefore)
	if c.evicted.Err() != nil && result.ErrorCode == shared.CodeCancelled {
		result.ErrorMessage = "Cancelled."
	}
	return End{Result: result, State: result.State, Duration: result.Duration, CPU: result.CPU, PeakMemoryBytes: result.PeakMemoryBytes, WasEvicted: c.evicted.Err() != nil}
}

// input asks for a further piece for each that it has taken. An empty one is the end.
type input struct {
	*daemonCall
	pieces chan []byte
	ended  chan struct{}
	unread []byte
}

func (in *input) Read(p []byte) (int, error) {
	if len(in.unread) == 0 {
		select {
		case in.unread = <-in.pieces:
		case <-in.ended:
		}
		if len(in.unread) == 0 {
			return 0, io.EOF
		}
		in.tell(Notice{WantsInput: true})
	}
	n := copy(p, in.unread)
	in.unread = in.unread[n:]
	return n, nil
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
	case result.ErrorCode == shared.CodeKilledBySignal, result.ErrorCode == shared.CodeExitNonzero, result.ErrorCode == shared.CodePluginLost:
		result.ErrorCode, result.ErrorMessage = shared.CodeLimitExceeded, sentence+" Raise limits.memoryMB, or the target's resources. "+result.ErrorMessage
	default:
		result.LeftOut = append(result.LeftOut, sentence)
	}
}
