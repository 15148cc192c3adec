package procfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// clockTick is the unit of the times in /proc, on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

// Process is an entry of /proc.
type Process struct {
	ID
	// Hidden is true when the process exists and /proc does not show it. Only its pid is known then.
	Hidden bool
	Parent int
	Name   string
	// Busy is true when it does not wait for anything but a processor or the disk.
	Busy, Zombie bool
	// CPU includes the children that it has reaped.
	CPU      time.Duration
	Resident int64
}

// ID stays unique when a pid is used again.
type ID struct {
	PID     int
	started int64
}

// Read returns a process, and whether it exists.
func Read(pid int) (p Process, exists bool) {
	stat, err := os.ReadFile(Path(pid, "stat"))
	// The name comes in parentheses and may hold anything. The third field of proc(5) follows it.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) < 22 {
		hidden := pid > 0 && HidesProcesses() && !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
		return Process{ID: ID{PID: pid}, Hidden: hidden}, hidden
	}
	field := func(number int) int64 {
		value, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return value
	}
	return Process{
		ID:       ID{pid, field(22)},
		Parent:   localPID(int(field(4))),
		Name:     string(stat[bytes.IndexByte(stat, '(')+1 : bytes.LastIndexByte(stat, ')')]),
		Busy:     fields[0] == "R" || fields[0] == "D",
		Zombie:   fields[0] == "Z" && field(20) <= 1,
		CPU:      time.Duration(field(14)+field(15)+field(16)+field(17)) * clockTick,
		Resident: field(24) * int64(os.Getpagesize()),
	}, true
}

// Signal reaches p or nobody: the handle is taken first, and then checked to be for the same process.
func (p Process) Signal(signals ...syscall.Signal) {
	handle, err := os.FindProcess(p.PID)
	if err != nil {
		return
	}
	defer func() { _ = handle.Release() }()
	if now, exists := Read(p.PID); exists && now.ID == p.ID {
		for _, signal := range signals {
			_ = handle.Signal(signal)
		}
	}
}

// ProportionalSize counts a page that several processes share only in part.
func (p Process) ProportionalSize() int64 {
	if size, listed := readSize(Path(p.PID, "smaps_rollup"), "Pss"); listed {
		return size
	}
	// Either it hides its pages, or it has ended and has none.
	now, _ := Read(p.PID)
	return now.Resident
}

// OwnPeakSize is not taken from getrusage, whose figure includes the process that started this one.
func OwnPeakSize() int64 {
	size, _ := readSize("/proc/self/status", "VmHWM")
	return size
}

// readSize returns the bytes on a line such as "Pss: 12 kB".
func readSize(file, label string) (size int64, listed bool) {
	_, err := fmt.Sscan(readLine(file, label+":"), &size)
	return size << 10, err == nil
}

// readLine returns the rest of the line that starts with label, which is never a file's first.
func readLine(file, label string) string {
	text, _ := os.ReadFile(file)
	_, rest, _ := strings.Cut(string(text), "\n"+label)
	line, _, _ := strings.Cut(rest, "\n")
	return line
}

// LockLimit returns the soft RLIMIT_LOCKS of any user's process, or 0 if it is unlimited or unknown.
func LockLimit(pid int) (limit uint64) {
	_, _ = fmt.Sscan(readLine(Path(pid, "limits"), "Max file locks"), &limit)
	return limit
}

// ProcessOf returns the process that a thread belongs to, or 0.
func ProcessOf(thread int) int {
	return parsePID(strings.TrimSpace(readLine(Path(thread, "status"), "Tgid:")))
}
