//go:build !portable

package supervise

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// followConfine waits until the confine helper has become the command.
func (c children) followConfine(h *helper, j *spec.Job) (launched, *spec.StartFailure) {
	defer h.channel.Close()
	// The helper grants itself its /proc entry, a grant that lasts only while the kernel keeps that entry cached.
	pin, _ := os.Open(process.ProcPath(h.pid, ""))
	others := maps.Clone(c.helpers)
	delete(others, h.pid)
	var network *gateway.Relay
	for {
		var report sandbox.HelperReport
		err := h.channel.Receive(&report)
		for _, listener := range h.channel.TakeDescriptors() {
			network = gateway.NewRelay(j.Command.Sandbox.Relay, j.Command.User, j.Broker)
			go guard(listener, j.Command, network, others)
		}
		if errors.Is(err, io.EOF) { // Executing the command closed the helper's end.
			delete(c.helpers, h.pid)
			return launched{pid: h.pid, child: c.adopt(h.pid), finish: func(outcome *spec.Outcome) {
				_ = pin.Close()
				closeRelay(network, outcome)
			}}, nil
		}
		if err != nil {
			report.Failure = spec.FailedAt(spec.StageSetup, err)
		}
		if report.Failure != nil {
			_, _ = pin.Close(), syscall.Kill(h.pid, syscall.SIGKILL)
			return launched{}, report.Failure
		}
	}
}

// guard answers a sandbox's seccomp notifications. Should it fail to, closing the listener fails the calls.
func guard(listener int, command spec.Command, network *gateway.Relay, helpers map[int]bool) {
	defer unix.Close(listener)
	runtime.GOMAXPROCS(2) // It waits in a system call, and the watch must not wait for it.
	_ = command.User.Do(func() {
		sandbox.Guard(listener, *command.Sandbox, network, func(target int) error { return checkTarget(target, helpers) })
	})
}

// checkTarget lets a run act on its own threads, processes and groups.
func checkTarget(target int, helpers map[int]bool) error {
	switch {
	case target == 0: // The caller's own group.
		return nil
	case target == -1, helpers[-target], helpers[process.OfThread(target)]:
		return unix.EPERM
	case target < 0:
		// A group lies within one session, and the run's sessions hold nothing else.
		if slices.ContainsFunc(process.WithDescendants(os.Getpid(), process.OwnChildren()), func(p process.Info) bool {
			group, err := unix.Getpgid(p.PID)
			return err == nil && group == -target
		}) {
			return nil
		}
	default:
		for p, exists := process.Read(target); exists; p, exists = process.Read(p.Parent) {
			if p.Parent == os.Getpid() {
				return nil
			}
		}
	}
	if errors.Is(unix.Kill(target, 0), unix.ESRCH) {
		return unix.ESRCH
	}
	return unix.EPERM
}

// killsBeforeInit is how many rounds of the stop sequence an init process gets to kill its run, before it is killed
// itself. That ends the run just as well, but loses its exit status and totals.
const killsBeforeInit = 50

// flushWait is how long a proxy gets to take what the command sent last. It is within the plugin's margin.
const flushWait = 5 * time.Second

// followInit waits until the init process has started the command, and gives the sandbox its network.
func (c children) followInit(h *helper, j *spec.Job) (launched, *spec.StartFailure) {
	var report sandbox.HelperReport
	// An init process that dies here may have started the command, which then counts as killed.
	//nolint:revive // The condition does the work.
	for !report.Started && report.Failure == nil && h.channel.Receive(&report) == nil {
	}
	sockets := h.channel.TakeDescriptors()
	if report.Failure != nil {
		h.channel.Close()
		closeAll(sockets)
		return launched{}, report.Failure
	}
	network := startRelay(j, sockets)
	child := &initChild{meter: meter{members: sandboxTree(h.pid)}, children: c, init: h}
	child.latest.Store(&report)
	go child.receiveReports()
	return launched{pid: cmp.Or(report.PID, h.pid), child: child, finish: func(outcome *spec.Outcome) {
		h.channel.Close()
		closeRelay(network, outcome)
	}}, nil
}

// closeRelay takes nil for a run that has none.
func closeRelay(network *gateway.Relay, outcome *spec.Outcome) {
	if network == nil {
		return
	}
	var flush time.Duration
	if outcome.Reason == spec.Exited {
		flush = flushWait
	}
	outcome.Network = network.Close(flush)
}

// startRelay returns nil if there are no sockets to serve. One that cannot be used is closed.
func startRelay(j *spec.Job, sockets []int) *gateway.Relay {
	if len(sockets) != 3 {
		closeAll(sockets)
		return nil
	}
	network := gateway.NewRelay(j.Command.Sandbox.Relay, j.Command.User, j.Broker)
	datagramFile, streamFile := os.NewFile(uintptr(sockets[0]), "resolver"), os.NewFile(uintptr(sockets[1]), "resolver")
	defer datagramFile.Close()
	defer streamFile.Close()
	if datagrams, err := net.FilePacketConn(datagramFile); err == nil {
		if streams, err := net.FileListener(streamFile); err == nil {
			network.ServeNames(datagrams.(*net.UDPConn), streams)
		} else {
			_ = datagrams.Close()
		}
	}
	if proxy, err := process.OpenConnectProxy(sockets[2]); err == nil {
		network.ServeConnects(proxy)
	}
	return network
}

// initChild is a command in a namespace sandbox, whose init process does the reaping.
type initChild struct {
	meter
	children children
	init     *helper
	kills    int

	latest atomic.Pointer[sandbox.HelperReport]
	// silent is true once the init process has said its last.
	silent atomic.Bool
}

func (c *initChild) receiveReports() {
	for !c.silent.Load() {
		var report sandbox.HelperReport
		err := c.init.channel.Receive(&report)
		if err == nil {
			c.latest.Store(&report)
		}
		c.silent.Store(err != nil || report.Empty)
		select {
		case c.children.ended <- unix.SIGCHLD:
		default:
		}
	}
}

func (c *initChild) status() *spec.Status {
	silent, report := c.silent.Load(), c.latest.Load()
	c.reaped = usage{CPU: report.CPU, Memory: report.PeakMemory}
	if report.Status == nil && silent {
		return &spec.Status{Code: -1, Signal: unix.SIGKILL} // The kernel kills the namespace of a dead init process.
	}
	return report.Status
}

func (c *initChild) Empty() bool {
	c.status()
	if c.latest.Load().Empty || !c.silent.Load() {
		return c.latest.Load().Empty
	}
	// An init process can be reaped only when its namespace is empty.
	c.children.reap(nil)
	return !c.children.helpers[c.init.pid]
}

func (c *initChild) Kill() {
	c.kills++
	if c.kills == 1 {
		_ = c.init.channel.Send(sandbox.HelperOrder{})
	} else if c.kills > killsBeforeInit {
		_ = unix.Kill(c.init.pid, unix.SIGKILL)
	}
}
