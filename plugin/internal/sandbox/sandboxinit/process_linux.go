package sandboxinit

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
)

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

// resetSignals makes this process deaf: the kernel sends an init process only the signals that it handles. Go needs SIGURG.
func resetSignals() {
	const maskBytes = 8
	var standard [4]uintptr
	for signal := unix.SIGHUP; signal <= unix.SIGSYS; signal++ {
		if signal != unix.SIGURG {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&standard)), 0, maskBytes, 0, 0)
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
func reap(command int, send func(job.HelperReport)) {
	var report job.HelperReport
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
				report.Status = job.StatusOf(status)
			}
			options = syscall.WNOHANG
		default:
			report.Empty, options = err != nil, 0
			send(report)
		}
	}
}
