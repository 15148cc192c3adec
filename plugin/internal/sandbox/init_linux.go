package sandbox

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// The init helper is the first process of a namespace sandbox. It builds what it can before a command is known, serves
// one command, and reaps all that the command starts. When it ends, the kernel kills whatever is left.

// initMain takes over the process if it was started as this helper. Otherwise it returns at once.
func initMain() {
	supervisor := process.Init.Adopt()
	if supervisor == nil {
		return
	}
	runtime.LockOSThread() // This is usually the main thread, which no other job may have.
	if failure := serve(supervisor); failure != nil {
		_ = supervisor.Send(HelperReport{Failure: failure})
	}
	os.Exit(0)
}

func serve(supervisor *process.Channel) *spec.StartFailure {
	var order HelperOrder
	if supervisor.Receive(&order) != nil {
		return nil
	}
	box, err := prepare(order.Helper)
	if err != nil {
		return spec.FailedAt(spec.StageConfine, err)
	}
	if supervisor.Send(HelperReport{}) != nil || supervisor.Receive(&order) != nil {
		return nil
	}
	pid, failure := box.start(*order.Command, supervisor)
	if failure != nil {
		return failure
	}
	// From here on the run outlives its supervisor, so that the plugin can give it its grace period.
	_ = supervisor.Send(HelperReport{Started: true, PID: outerPID(box.hostProc, pid)})
	go func() {
		for supervisor.Receive(new(HelperOrder)) == nil {
			_ = unix.Kill(-1, unix.SIGKILL) // All of the namespace at once, however fast they fork.
		}
	}()
	reap(pid, func(report HelperReport) { _ = supervisor.Send(report) })
	return nil
}

// box is a prepared sandbox.
type box struct {
	root *newRoot
	// hostProc is a descriptor of the machine's /proc.
	hostProc int
	// launcher is the thread that the command is forked from, and the only one in the sandbox.
	launcher thread
	guard    thread
	listener int
	network  network
}

func prepare(kind Helper) (b *box, err error) {
	_ = os.WriteFile("/proc/self/comm", []byte("sandbox-init"), 0)
	resetSignals()
	if err := protectMemory(); err != nil {
		return nil, err
	}
	b = &box{launcher: newThread(), guard: newThread()}
	if b.hostProc, err = paths.OpenWithoutLinks(unix.AT_FDCWD, "/proc", 0); err != nil {
		return nil, err
	}
	if b.root, err = prepareRoot(); err != nil {
		return nil, err
	}
	if kind.OwnNetwork {
		if b.network, err = openNetwork(); err != nil {
			return nil, fmt.Errorf("opening the sandbox's network: %w", err)
		}
	}
	// To read a caller, the guard needs a capability even after it has become the user.
	b.guard.do(func() { _ = unix.Prctl(unix.PR_SET_KEEPCAPS, 1, 0, 0, 0) })
	b.launcher.do(func() { b.listener, err = filter(kind.Kernel, kind.HasConnectProxy) })
	return b, err
}

// start returns the command's pid inside the namespace.
func (b *box) start(command spec.Command, supervisor *process.Channel) (pid int, failure *spec.StartFailure) {
	sandbox := *command.Sandbox
	inside := inside{
		Kernel:     sandbox.Kernel,
		Originals:  b.root.Originals,
		OwnNetwork: sandbox.Network != spec.NetworkAll,
		Started:    fileTime(),
	}
	if err := takeStreams(supervisor.TakeDescriptors(), command.User); err != nil {
		return 0, spec.FailedAt(spec.StageSetup, err)
	}
	var extras extras
	if command.Terminal {
		extras.Terminal, _ = os.Readlink("/proc/self/fd/1")
	}
	if inside.OwnNetwork {
		extras.Files = spec.SystemFiles()
		if sandbox.Network == spec.NetworkListed {
			inside.Connect = b.network.proxy.Ask
		}
		if err := b.network.handOver(sandbox.Relay.Gateway,
			func(sockets []int) error { return supervisor.Send(HelperReport{}, sockets...) }); err != nil {
			return 0, spec.FailedAt(spec.StageSetup, fmt.Errorf("opening the sandbox's network: %w", err))
		}
	}
	if err := b.root.Enter(sandbox, command.User, extras); err != nil {
		return 0, spec.FailedAt(spec.StageConfine, err)
	}
	if err := cmp.Or(reopenNullInput(), command.User.Become(), protectMemory()); err != nil {
		return 0, spec.FailedAt(spec.StageConfine, err)
	}
	b.guard <- func() { guardInside(b.listener, inside) }
	b.launcher.do(func() { pid, failure = launch(command) })
	close(b.launcher)
	for stream := range 3 {
		_ = unix.Dup3(b.hostProc, stream, unix.O_CLOEXEC) // Lets go of the stream, and keeps its number taken.
	}
	return pid, failure
}

func launch(command spec.Command) (pid int, failure *spec.StartFailure) {
	if err := restrict(*command.Sandbox); err != nil {
		return 0, spec.FailedAt(spec.StageConfine, err)
	}
	for fd := range reservedDescriptors {
		_ = unix.Close(firstReserved + fd)
	}
	if err := lowerLimits(command); err != nil {
		return 0, spec.FailedAt(spec.StageConfine, err)
	}
	return Spawn(command, unix.Stdin, unix.Stdout, unix.Stderr)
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

// reservedDescriptors follow the channel's. The process closes them last, and so has room under a low limit on open
// files.
const firstReserved, reservedDescriptors = 4, 8

// SpawnInit starts the process in new namespaces, with its three standard streams and its channel.
func SpawnInit(kind Helper, files []uintptr) (pid int, err error) {
	sys := &syscall.SysProcAttr{
		Setsid:     true,
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
	}
	if kind.OwnNetwork {
		sys.Cloneflags |= unix.CLONE_NEWNET
	}
	if uid, gid := os.Geteuid(), os.Getegid(); uid == 0 {
		sys.UidMappings, sys.GidMappings, sys.GidMappingsEnableSetgroups = allIDs("uid_map"), allIDs("gid_map"),
			maySetGroups()
	} else {
		sys.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		sys.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		sys.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_PTRACE}
	}
	files = append(files, slices.Repeat(files[:1], reservedDescriptors)...)
	// Its threads wait in system calls, and must not wait for each other too.
	env := append([]string{"GOMAXPROCS=3"}, process.HelperEnv()...) // Of two values, Go takes the first.
	return syscall.ForkExec(process.SelfPath, process.Init.Args(), &syscall.ProcAttr{Env: env, Files: files, Sys: sys})
}

// allIDs maps each id of this namespace to itself.
func allIDs(file string) (ids []syscall.SysProcIDMap) {
	ranges, _ := os.ReadFile("/proc/self/" + file)
	for line := range strings.Lines(string(ranges)) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ids
}

func maySetGroups() bool {
	setting, _ := os.ReadFile("/proc/self/setgroups")
	return !bytes.HasPrefix(setting, []byte("deny"))
}

// thread runs functions on a thread of its own, which ends when it is closed.
type thread chan func()

func newThread() thread {
	t := make(thread, 1)
	go t.serve()
	return t
}

func (t thread) serve() {
	runtime.LockOSThread()
	// The kernel judges a signal to this process by its main thread, which must so stay out of the sandbox.
	if unix.Gettid() == unix.Getpid() {
		go t.serve()
		select {}
	}
	for work := range t {
		work()
	}
}

func (t thread) do(work func()) {
	done := make(chan struct{})
	t <- func() {
		defer close(done)
		work()
	}
	<-done
}

// protectMemory keeps the command from this process's memory and descriptors, some of which lead out of the sandbox.
func protectMemory() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// resetSignals makes this process deaf: the kernel sends an init process only the signals that it handles. Go needs
// SIGURG.
func resetSignals() {
	const maskBytes = 8
	var standard [4]uintptr
	for signal := unix.SIGHUP; signal <= unix.SIGSYS; signal++ {
		if signal != unix.SIGURG {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&standard)), 0, maskBytes,
				0, 0)
		}
	}
}

// outerPID returns the number of an unreaped child in the supervisor's namespace, which the machine's /proc knows.
func outerPID(hostProc, pid int) (outer int) {
	handle, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(handle)
	fd, err := unix.Openat(hostProc, fmt.Sprint("self/fdinfo/", handle), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	info := make([]byte, 1024)
	n, _ := unix.Read(fd, info)
	_, rest, _ := strings.Cut(string(info[:max(n, 0)]), "NSpid:")
	line, _, _ := strings.Cut(rest, "\n")
	if numbers := strings.Fields(line); len(numbers) >= 2 {
		outer, _ = strconv.Atoi(numbers[len(numbers)-2])
	}
	return outer
}

// reap reports each time that processes have ended, until none is left.
func reap(command int, send func(HelperReport)) {
	var report HelperReport
	for options := 0; !report.Empty; {
		var status syscall.WaitStatus
		var resources syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, options, &resources)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid > 0:
			report.CPU += time.Duration(resources.Utime.Nano() + resources.Stime.Nano())
			report.PeakMemory = max(report.PeakMemory, resources.Maxrss<<10)
			if pid == command && report.Status == nil {
				report.Status = spec.StatusOf(status)
			}
			options = syscall.WNOHANG
		default:
			report.Empty, options = err != nil, 0
			send(report)
		}
	}
}
