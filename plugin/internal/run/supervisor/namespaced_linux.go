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
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/wayout"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/tree"
)

// patientKills is how many rounds of the stop sequence an init process gets to kill its run, before it is killed itself.
// That ends the run just as well, but loses its exit status and totals.
const patientKills = 50

// flushWait is how long a proxy gets to take what the command sent last. It is within the plugin's margin.
const flushWait = 5 * time.Second

// followInit waits until the init process has started the command, and gives the sandbox its network.
func (c children) followInit(h *helper, j *job.Job) (launched, *job.StartFailure) {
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
	network := startRelay(j, sockets)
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
			flush = flushWait
		}
		outcome.Network = network.Close(flush)
	}}, nil
}

// startRelay returns nil if there are no sockets to serve. One that cannot be used is closed.
func startRelay(j *job.Job, sockets []int) *relay.Relay {
	if len(sockets) != 3 {
		closeAll(sockets)
		return nil
	}
	network := relay.New(j.Command.Sandbox.Relay, j.Command.User, j.Broker)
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
	if door, err := wayout.Open(sockets[2]); err == nil {
		network.ServeConnects(door)
	}
	return network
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
	c.kills++
	if c.kills == 1 {
		_ = c.init.channel.Send(job.HelperOrder{})
	} else if c.kills > patientKills {
		_ = unix.Kill(c.init.pid, unix.SIGKILL)
	}
}
