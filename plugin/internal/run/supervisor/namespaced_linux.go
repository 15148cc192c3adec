//go:build !portable

package supervisor

import (
	"cmp"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/relay"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/tree"
)

// patientKills is how many rounds of the stop sequence an init process gets to kill its run, before it is killed itself.
// That ends the run just as well, but loses its exit status and totals.
const patientKills = 50

// followInit waits until the init process has started the command, and gives the sandbox its network.
func (c children) followInit(h *helper, command job.Command) (launched, *job.StartFailure) {
	var report job.HelperReport
	// An init process that dies here may have started the command, which then counts as killed.
	for !report.Started && report.Failure == nil && h.channel.Receive(&report) == nil { //nolint:revive // The condition does the work.
	}
	sockets := h.channel.TakeDescriptors()
	if report.Failure != nil {
		h.channel.Close()
		closeAll(sockets)
		return launched{}, report.Failure
	}
	network := startRelay(command, sockets)
	child := &initChild{meter: meter{Members: tree.Beneath(h.pid)}, children: c, init: h}
	child.latest.Store(&report)
	go child.receiveReports()
	return launched{pid: cmp.Or(report.PID, h.pid), child: child, finish: func(outcome *job.Outcome) {
		h.channel.Close()
		if network == nil {
			return
		}
		var flush time.Duration
		if outcome.Reason == job.Exited {
			flush = relay.FlushWait
		}
		outcome.Network = network.Close(flush)
	}}, nil
}

// startRelay returns nil if there are no sockets to serve. A port whose socket cannot be used stays closed.
func startRelay(command job.Command, sockets []int) *relay.Relay {
	var queries net.PacketConn
	var listeners []*net.TCPListener
	for i, socket := range sockets {
		file := os.NewFile(uintptr(socket), "relay")
		if i == 0 {
			queries, _ = net.FilePacketConn(file)
		} else if queries != nil {
			if listener, err := net.FileListener(file); err == nil {
				listeners = append(listeners, listener.(*net.TCPListener))
			}
		}
		_ = file.Close()
	}
	if queries == nil {
		return nil
	}
	return relay.Start(command.Sandbox.Endpoints, relay.Outside(command.Sandbox.Nameserver), command.User, queries, listeners)
}

// initChild is a command in a namespace sandbox, whose init process does the reaping.
type initChild struct {
	meter
	children children
	init     *helper
	kills    int

	latest atomic.Pointer[job.HelperReport]
	// silent is true once the init process has said its last.
	silent atomic.Bool
}

func (c *initChild) receiveReports() {
	for !c.silent.Load() {
		var report job.HelperReport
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

func (c *initChild) status() *job.Status {
	silent, report := c.silent.Load(), c.latest.Load()
	c.reaped = tree.Usage{CPU: report.CPU, Memory: report.PeakMemory}
	if report.Status == nil && silent {
		return &job.Status{Code: -1, Signal: unix.SIGKILL} // The kernel kills the namespace of a dead init process.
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
	if c.kills++; c.kills == 1 {
		_ = c.init.channel.Send(job.HelperOrder{})
	} else if c.kills > patientKills {
		_ = unix.Kill(c.init.pid, unix.SIGKILL)
	}
}
