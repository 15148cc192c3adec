//go:build unix

package supervise

import (
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// The first argument that makes this binary a helper.
const (
	roleSupervise = "(supervisor)"
	roleConfine   = "(confine)"
)

// RunHelper does a helper's work and exits, if this process was started as one. Otherwise it returns at once.
func RunHelper() {
	if len(os.Args) != 2 || os.Args[1] != roleSupervise && os.Args[1] != roleConfine {
		return
	}
	parent, err := openChannel(channelFD)
	if err != nil {
		os.Exit(1)
	}
	if os.Args[1] == roleConfine {
		confine(parent)
		os.Exit(1)
	}
	serve(parent)
	os.Exit(0)
}

// station is a supervisor process as seen from inside.
type station struct {
	plugin *channel
	// orders closes when the plugin is gone.
	orders     chan order
	childEnded chan os.Signal
	dismissed  chan os.Signal
}

// serve does the plugin's jobs, one at a time.
func serve(plugin *channel) {
	s := station{plugin: plugin, orders: make(chan order), childEnded: make(chan os.Signal, 1), dismissed: make(chan os.Signal, 1)}
	signal.Notify(s.childEnded, syscall.SIGCHLD)
	signal.Notify(s.dismissed, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	// A handled signal returns to its default on exec; one inherited as ignored would stay ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT)
	hideInheritedDescriptors()
	if becomeSupervisor() != nil || plugin.send(notice{}) != nil {
		return
	}
	go s.receiveOrders()
	for {
		select {
		case <-s.dismissed:
			return
		case o, open := <-s.orders:
			if !open {
				return
			}
			if o.Job == nil {
				continue // A stop that crossed its run's outcome.
			}
			outcome := s.run(o.Job, o.pipes)
			if s.report(o.Job, outcome) != nil || outcome.Reason == Lost || outcome.Survivors {
				return
			}
		}
	}
}

// report removes the job's directory, and sends the outcome with the result file that was in it.
func (s *station) report(job *Job, outcome Outcome) error {
	// While the directory is open, removing it leaves the slow part, freeing its disk block, until after the report.
	if dir, err := job.Private.open(); err == nil {
		defer unix.Close(dir)
	}
	outcome.Result = job.Private.finish(job.Command.User)
	return s.plugin.send(notice{Outcome: &outcome})
}

func (s *station) receiveOrders() {
	defer close(s.orders)
	for {
		var o order
		if s.plugin.receive(&o) != nil {
			return
		}
		if o.Job != nil {
			o.pipes = s.plugin.takeDescriptors()
		}
		s.orders <- o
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
