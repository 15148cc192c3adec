package sandboxinit

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/gateway/relay"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/confine"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox/mounts"
)

// Main takes over the process if it was started as this helper. Otherwise it returns at once.
func Main() {
	supervisor := ipc.Init.Adopt()
	if supervisor == nil {
		return
	}
	runtime.LockOSThread() // This is usually the main thread, which no other job may have.
	if failure := serve(supervisor); failure != nil {
		_ = supervisor.Send(job.HelperReport{Failure: failure})
	}
	os.Exit(0)
}

func serve(supervisor *ipc.Channel) *job.StartFailure {
	var order job.HelperOrder
	if supervisor.Receive(&order) != nil {
		return nil
	}
	box, err := prepare(order.Helper)
	if err != nil {
		return job.FailedAt(job.StageConfine, err)
	}
	if supervisor.Send(job.HelperReport{}) != nil || supervisor.Receive(&order) != nil {
		return nil
	}
	pid, failure := box.start(*order.Command, supervisor)
	if failure != nil {
		return failure
	}
	// From here on the run outlives its supervisor, so that the plugin can give it its grace period.
	_ = supervisor.Send(job.HelperReport{Started: true, PID: outerPID(box.hostProc, pid)})
	go func() {
		for supervisor.Receive(new(job.HelperOrder)) == nil {
			_ = unix.Kill(-1, unix.SIGKILL) // All of the namespace at once, however fast they fork.
		}
	}()
	reap(pid, func(report job.HelperReport) { _ = supervisor.Send(report) })
	return nil
}

// box is a prepared sandbox.
type box struct {
	root *mounts.Root
	// hostProc is a descriptor of the machine's /proc.
	hostProc int
	// launcher is the thread that the command is forked from, and the only one in the sandbox.
	launcher thread
	guard    thread
	listener int
	network  network
}

func prepare(kind job.Helper) (b *box, err error) {
	_ = os.WriteFile("/proc/self/comm", []byte("sandbox-init"), 0)
	resetSignals()
	if err := protectMemory(); err != nil {
		return nil, err
	}
	b = &box{launcher: newThread(), guard: newThread()}
	if b.hostProc, err = paths.OpenWithoutLinks(unix.AT_FDCWD, "/proc", 0); err != nil {
		return nil, err
	}
	if b.root, err = mounts.Prepare(); err != nil {
		return nil, err
	}
	if kind.OwnNetwork {
		if b.network, err = openNetwork(); err != nil {
			return nil, fmt.Errorf("opening the sandbox's network: %w", err)
		}
	}
	// To read a caller, the guard needs a capability even after it has become the user.
	b.guard.do(func() { _ = unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0) })
	b.launcher.do(func() { b.listener, err = sandbox.Filter(kind.Kernel, kind.HasWayOut) })
	return b, err
}

// start returns the command's pid inside the namespace.
func (b *box) start(command job.Command, supervisor *ipc.Channel) (pid int, failure *job.StartFailure) {
	spec := *command.Sandbox
	inside := sandbox.Inside{Kernel: spec.Kernel, Originals: b.root.Originals, OwnNetwork: spec.Network != sandbox.NetworkAll, Started: fileTime()}
	if err := confine.TakeStreams(supervisor.TakeDescriptors(), command.User); err != nil {
		return 0, job.FailedAt(job.StageSetup, err)
	}
	var extras mounts.Extras
	if command.Terminal {
		extras.Terminal, _ = os.Readlink("/proc/self/fd/1")
	}
	if inside.OwnNetwork {
		extras.Files = relay.SystemFiles()
		if spec.Network == sandbox.NetworkListed {
			inside.WayOut = b.network.door.Ask
		}
		if err := b.network.handOver(spec.Relay.Gateway, func(sockets []int) error { return supervisor.Send(job.HelperReport{}, sockets...) }); err != nil {
			return 0, job.FailedAt(job.StageSetup, fmt.Errorf("opening the sandbox's network: %w", err))
		}
	}
	if err := b.root.Enter(spec, command.User, extras); err != nil {
		return 0, job.FailedAt(job.StageConfine, err)
	}
	if err := cmp.Or(reopenNullInput(), command.User.Become(), protectMemory()); err != nil {
		return 0, job.FailedAt(job.StageConfine, err)
	}
	b.guard <- func() { sandbox.GuardInside(b.listener, inside) }
	b.launcher.do(func() { pid, failure = launch(command) })
	close(b.launcher)
	for stream := range 3 {
		_ = unix.Dup3(b.hostProc, stream, unix.O_CLOEXEC) // Lets go of the stream, and keeps its number taken.
	}
	return pid, failure
}

func launch(command job.Command) (pid int, failure *job.StartFailure) {
	if err := sandbox.Restrict(*command.Sandbox); err != nil {
		return 0, job.FailedAt(job.StageConfine, err)
	}
	for fd := range reservedDescriptors {
		_ = unix.Close(firstReserved + fd)
	}
	if err := confine.LowerLimits(command); err != nil {
		return 0, job.FailedAt(job.StageConfine, err)
	}
	return command.Spawn(unix.Stdin, unix.Stdout, unix.Stderr)
}

// reopenNullInput swaps the machine's null device for the read-only one, whose mode root cannot change.
func reopenNullInput() error {
	var input, null unix.Stat_t
	if err := cmp.Or(unix.Fstat(unix.Stdin, &input), unix.Stat(os.DevNull, &null)); err != nil || input.Rdev != null.Rdev {
		return err
	}
	fd, err := unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return cmp.Or(unix.Dup3(fd, unix.Stdin, 0), unix.Close(fd))
}

func fileTime() time.Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now)
	return time.Unix(now.Unix())
}
