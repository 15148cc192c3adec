//go:build unix

package supervise

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// Main takes over the process if it was started as a supervisor. Otherwise it returns at once.
func Main() {
	if plugin := process.Supervisor.Adopt(); plugin != nil {
		serve(plugin)
		os.Exit(0)
	}
}

// supervisor is this process.
type supervisor struct {
	plugin *process.Channel
	logger hclog.Logger
	// pluginAlive ends when the plugin is gone. wanted ends then too, and on a signal.
	pluginAlive, wanted context.Context
	losePlugin          func()
	// dirLeft is the last run's directory, if the plugin is to remove it.
	dirLeft     *spec.Dir
	assignments chan assignment
	stops       chan Order
	children    children
	spares      spares
}

// assignment is an order for a job, with its descriptors.
type assignment struct {
	Order
	descriptors []int
}

// serve does the plugin's jobs, one at a time.
func serve(plugin *process.Channel) {
	pluginAlive, losePlugin := context.WithCancel(context.Background())
	defer losePlugin()
	wanted, release := signal.NotifyContext(pluginAlive, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	defer release()
	s := supervisor{
		plugin:      plugin,
		logger:      process.NewLogger("supervisor"),
		pluginAlive: pluginAlive,
		wanted:      wanted,
		losePlugin:  losePlugin,
		assignments: make(chan assignment),
		stops:       make(chan Order),
		children:    children{helpers: map[int]bool{}, ended: make(chan os.Signal, 1)},
	}
	s.spares.children = s.children
	defer s.finishForPlugin()
	signal.Notify(s.children.ended, syscall.SIGCHLD)
	// A handled signal returns to its default on exec; one inherited as ignored would stay ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGCONT,
		syscall.SIGPIPE)
	hideInheritedDescriptors()
	prepareProcess()
	if err := becomeSubreaper(); err != nil {
		s.logger.Error("cannot become a subreaper", "error", err)
		return
	}
	if plugin.Send(notice{}) != nil {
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
				s.spares.prepare(sandbox.HelperFor(a.Job.Command))
			}
		}
	}
}

func (s *supervisor) receiveOrders() {
	for {
		var order Order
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

// run does one job, up to the end of its last process. It holds the policy slot for exactly that long.
func (s *supervisor) run(a assignment) spec.Outcome {
	j, fds := a.Job, a.descriptors
	if len(fds) != a.Descriptors() {
		closeAll(fds)
		return spec.Outcome{Failure: spec.FailedAt(spec.StageSetup, syscall.EMFILE)}
	}
	readEnds, writeEnds, others := fds[:2], fds[2:4], fds[4:]
	var input []int
	if a.HasInput {
		others, input = others[:len(others)-1], others[len(others)-1:]
	}
	defer closeAll(others)
	// In place of a dead plugin, so that a command that logs while it cleans up is not blocked.
	keepOutput := context.AfterFunc(s.pluginAlive, func() { discard(readEnds) })
	defer func() {
		if keepOutput() {
			closeAll(readEnds)
		}
	}()

	var stdin unix.Stat_t
	if a.HasInput {
		_ = unix.Fstat(input[0], &stdin)
	}
	command, failure := s.launch(j, input, writeEnds)
	closeAll(input)
	closeAll(writeEnds)
	if failure != nil {
		return spec.Outcome{Failure: failure}
	}
	outcome := follow(s.wanted, j, command.pid, command.child, s.children.ended, pluginLink{
		Orders:    s.stops,
		Input:     stdin.Ino,
		Notify:    func(notice notice) { _ = s.plugin.Send(notice) }, // If the plugin is gone, wanted says so.
		HadOutput: func() bool { return drain(others[0]) || anyUnread(readEnds) },
	})
	if command.finish != nil {
		command.finish(&outcome)
	}
	return outcome
}

// report sends the outcome with the result file, and returns whether this was the supervisor's last job. It removes the
// directory only if that is quick and loses no file to attach.
func (s *supervisor) report(j *spec.Job, outcome spec.Outcome) (last bool) {

	outcome.Result, outcome.State = privateDir{j.Dir}.ReadResult(), privateDir{j.Dir}.ReadState()
	s.dirLeft = nil
	if !(privateDir{j.Dir}).RemoveIfUnused() {
		s.dirLeft, outcome.DirLeft = &spec.Dir{Path: j.Dir.Path, Owner: j.Dir.Owner}, true
	}
	last = outcome.Survivors || s.wanted.Err() != nil || j.Command.Terminal // That has left this process deaf to SIGHUP.
	if s.plugin.Send(notice{Outcome: &outcome, Last: last}) != nil {
		s.losePlugin()
	}
	return last
}

// finishForPlugin removes a directory that was left to a plugin which has died since.
func (s *supervisor) finishForPlugin() {
	if s.dirLeft != nil && s.pluginAlive.Err() != nil {
		_ = privateDir{*s.dirLeft}.Remove() // The log has gone with the plugin.
	}
}

// launched is a started command.
type launched struct {
	pid   int
	child child
	// finish, if not nil, is called when the run's processes are gone.
	finish func(*spec.Outcome)
}

// launch creates the job's directory and starts its command in a new session.
func (s *supervisor) launch(j *spec.Job, input, output []int) (launched, *spec.StartFailure) {
	stdin, err := privateDir{j.Dir}.Create(s.whileCopying())
	if errors.Is(err, context.Canceled) {
		return launched{}, &spec.StartFailure{Stage: spec.StageCancelled}
	} else if err != nil {
		return launched{}, spec.FailedAt(spec.StageSetup, err)
	}
	defer stdin.Close()
	command := j.Command
	stdio := []int{int(stdin.Fd()), output[0], output[1]}
	if input != nil {
		stdio[0] = input[0]
	} else if command.Terminal && !j.Dir.HasStdin() {
		stdio[0] = output[0]
	}
	if command.IsConfined() {
		return s.spares.launch(j, stdio)
	}
	pid, failure := sandbox.Spawn(command, stdio[0], stdio[1], stdio[2])
	if failure != nil {
		return launched{}, failure
	}
	return launched{pid: pid, child: s.children.adopt(pid)}, nil
}

// whileCopying returns a function that renews the lease, and fails once the run is cancelled. So only a copy that has
// stalled counts against the time in which a command must start.
func (s *supervisor) whileCopying() func() error {
	var renewed time.Time
	return func() error {
		select {
		case <-s.stops:
			return context.Canceled
		default:
		}
		if time.Since(renewed) > time.Second {
			renewed = time.Now()
			_ = s.plugin.Send(notice{Lease: startTimeout}) // If the plugin is gone, wanted says so.
		}
		return s.wanted.Err()
	}
}

func closeAll(descriptors []int) {
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
}

func discard(pipes []int) {
	for _, fd := range pipes {
		go func() { _, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "output")) }()
	}
}

// drain empties a non-blocking pipe, and reports whether it held anything.
func drain(pipe int) (held bool) {
	var buffer [4096]byte
	for {
		n, _ := unix.Read(pipe, buffer[:])
		held = held || n > 0
		if n < len(buffer) {
			return held
		}
	}
}

func anyUnread(pipes []int) bool {
	watched := []unix.PollFd{{Fd: int32(pipes[0]), Events: unix.POLLIN}, {Fd: int32(pipes[1]), Events: unix.POLLIN}}
	_, _ = unix.Poll(watched, 0)
	return (watched[0].Revents|watched[1].Revents)&unix.POLLIN != 0
}

// children is the only caller of wait, so a child's pid is safe to signal until it has been reaped here.
type children struct {
	// helpers are the unreaped children that are no part of a run.
	helpers map[int]bool
	ended   chan os.Signal
}

// reap passes on the other children that have ended, and reports whether no child at all is left.
func (c children) reap(each func(pid int, status syscall.WaitStatus, resources *syscall.Rusage)) (childless bool) {
	for {
		var status syscall.WaitStatus
		var resources syscall.Rusage
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &resources); {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return errors.Is(err, syscall.ECHILD)
		case c.helpers[pid]:
			delete(c.helpers, pid)
		case each != nil:
			each(pid, status, &resources)
		}
	}
}

// meter adds up what a tree takes.
type meter struct {
	*members
	reaped, sampled usage
}

func (m *meter) measure(memoryLimit int64) usage {
	now := m.Measure(memoryLimit)
	m.sampled.CPU = max(m.sampled.CPU, now.CPU+m.reaped.CPU)
	m.sampled.Memory = max(m.sampled.Memory, now.Memory)
	now.CPU = m.sampled.CPU
	return now
}

func (m *meter) totals() usage {
	totals := usage{CPU: max(m.reaped.CPU, m.sampled.CPU), Memory: max(m.reaped.Memory, m.sampled.Memory)}
	// The kernel counts a child's size before exec, which is this program's or a like helper's. Up to that, only a sample
	// can tell.
	if isWithinOwnSize(m.reaped.Memory) {
		totals.Memory = m.sampled.Memory
	}
	return totals
}

// ownPeakSize only grows, so it is read again only when the old figure does not settle a question.
var ownPeakSize int64

func isWithinOwnSize(bytes int64) bool {
	isWithin := func() bool { return bytes <= ownPeakSize*5/4 }
	if !isWithin() {
		ownPeakSize = OwnPeakSize()
	}
	return isWithin()
}

// directChild is a command that is a child of this process.
type directChild struct {
	meter
	children  children
	pid       int
	exit      *spec.Status
	childless bool
}

func (c children) adopt(pid int) *directChild {
	return &directChild{meter: meter{members: commandTree(pid, c.helpers)}, children: c, pid: pid}
}

func (c *directChild) status() *spec.Status {
	c.childless = c.childless || c.children.reap(func(pid int, status syscall.WaitStatus, resources *syscall.Rusage) {
		c.reaped.CPU += time.Duration(resources.Utime.Nano() + resources.Stime.Nano())
		c.reaped.Memory = max(c.reaped.Memory, peakBytes(resources))
		if pid == c.pid && c.exit == nil {
			c.exit = spec.StatusOf(status)
		}
	})
	return c.exit
}

func peakBytes(resources *syscall.Rusage) int64 {
	if runtime.GOOS == "darwin" {
		return resources.Maxrss
	}
	return resources.Maxrss << 10
}

func (c *directChild) Empty() bool {
	return c.status() != nil && c.NoneLeft(c.childless)
}
