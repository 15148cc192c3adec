//go:build unix

package supervisor

import (
	"context"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/logging"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/rundir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/tree"
)

// Main takes over the process if it was started as a supervisor. Otherwise it returns at once.
func Main() {
	if plugin := ipc.Supervisor.Adopt(); plugin != nil {
		serve(plugin)
		os.Exit(0)
	}
}

// supervisor is this process.
type supervisor struct {
	plugin *ipc.Channel
	logger hclog.Logger
	// pluginAlive ends when the plugin is gone. wanted ends then too, and on a signal.
	pluginAlive, wanted context.Context
	losePlugin          func()
	// dirLeft is the last run's directory, if the plugin is to remove it.
	dirLeft     *rundir.Dir
	assignments chan assignment
	stops       chan job.Order
	children    children
	spares      spares
}

// assignment is an order for a job, with its descriptors.
type assignment struct {
	job.Order
	descriptors []int
}

// serve does the plugin's jobs, one at a time.
func serve(plugin *ipc.Channel) {
	pluginAlive, losePlugin := context.WithCancel(context.Background())
	defer losePlugin()
	wanted, release := signal.NotifyContext(pluginAlive, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	defer release()
	s := supervisor{
		plugin: plugin, logger: logging.New("supervisor"), pluginAlive: pluginAlive, wanted: wanted, losePlugin: losePlugin,
		assignments: make(chan assignment), stops: make(chan job.Order),
		children: children{helpers: map[int]bool{}, ended: make(chan os.Signal, 1)},
	}
	s.spares.children = s.children
	defer s.finishForPlugin()
	signal.Notify(s.children.ended, syscall.SIGCHLD)
	// A handled signal returns to its default on exec; one inherited as ignored would stay ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT, syscall.SIGPIPE)
	hideInheritedDescriptors()
	prepareProcess()
	if err := tree.BecomeSubreaper(); err != nil {
		s.logger.Error("cannot become a subreaper", "error", err)
		return
	}
	if plugin.Send(job.Notice{}) != nil {
		return
	}
	go func() {
		defer losePlugin()
		s.receiveOrders()
	}()
	for {
		select {
		case <-s.children.ended:
			s.children.reap(nil)
		case <-wanted.Done():
			return
		case <-s.spares.allExpired:
			s.spares.release()
		case <-s.stops: // It crossed its run's outcome.
		case a := <-s.assignments:
			if last := s.report(a.Job, s.run(a)); last {
				return
			}
			if a.Job.Command.IsConfined() {
				s.spares.prepare(a.Job.Command.Helper())
			}
		}
	}
}

func (s *supervisor) receiveOrders() {
	for {
		var order job.Order
		if s.plugin.Receive(&order) != nil {
			return
		}
		if order.Job != nil {
			s.assignments <- assignment{order, s.plugin.TakeDescriptors()}
		} else {
			s.stops <- order
		}
	}
}

// hideInheritedDescriptors keeps from commands whatever the host's own parent left open.
func hideInheritedDescriptors() {
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
}
