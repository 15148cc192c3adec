package process

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// This file reads processes from Linux's /proc. Its pids are those of the caller's namespace, even where /proc was
// mounted in an outer one.

// clockTick is the unit of the times in /proc, on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

// Info is an entry of /proc.
type Info struct {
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
func Read(pid int) (p Info, exists bool) {
	stat, err := os.ReadFile(ProcPath(pid, "stat"))
	// The name comes in parentheses and may hold anything. The third field of proc(5) follows it.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) < 22 {
		hidden := pid > 0 && ProcHidesProcesses() && !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
		return Info{ID: ID{PID: pid}, Hidden: hidden}, hidden
	}
	field := func(number int) int64 {
		value, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return value
	}
	return Info{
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
func (p Info) Signal(signals ...syscall.Signal) {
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
func (p Info) ProportionalSize() int64 {
	if size, listed := readSize(ProcPath(p.PID, "smaps_rollup"), "Pss"); listed {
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
	_, _ = fmt.Sscan(readLine(ProcPath(pid, "limits"), "Max file locks"), &limit)
	return limit
}

// OfThread returns the process that a thread belongs to, or 0.
func OfThread(thread int) int {
	return parsePID(strings.TrimSpace(readLine(ProcPath(thread, "status"), "Tgid:")))
}

var kernelListsChildren = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// childLister returns a function that gives a process's children, good for one walk.
func childLister() func(pid int) []int {
	if kernelListsChildren() {
		return listedChildren
	}
	return scanChildren()
}

// OwnChildren lists the children of this process.
func OwnChildren() []int {
	return Children(os.Getpid())
}

// Children lists the children of a process.
func Children(pid int) []int {
	return childLister()(pid)
}

func listedChildren(pid int) []int {
	var children []int
	tasks := ProcPath(pid, "task")
	threads, _ := os.ReadDir(tasks)
	for _, thread := range threads {
		list, _ := os.ReadFile(tasks + "/" + thread.Name() + "/children")
		for field := range strings.FieldsSeq(string(list)) {
			if child := parsePID(field); child > 0 {
				children = append(children, child)
			}
		}
	}
	return children
}

func scanChildren() func(pid int) []int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid := parsePID(entry.Name()); pid > 0 {
			if p, exists := Read(pid); exists {
				children[p.Parent] = append(children[p.Parent], pid)
			}
		}
	}
	return func(pid int) []int { return children[pid] }
}

// parsePID reads a number from /proc. It returns 0 if that names no process of this namespace.
func parsePID(text string) int {
	number, _ := strconv.Atoi(text)
	return localPID(number)
}

// WithDescendants returns the roots, which are children of parent, and all beneath them, parents first.
func WithDescendants(parent int, roots []int) []Info {
	list := childLister()
	seen := map[int]bool{}
	var found []Info
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		p, exists := Read(queue[0])
		// A pid that was freed and used again since it was listed has a parent outside the tree.
		if exists && !seen[p.PID] && (p.Hidden || seen[p.Parent] || p.Parent == parent) {
			seen[p.PID] = true
			found = append(found, p)
			queue = append(queue, list(p.PID)...)
		}
	}
	return found
}

// ReadsPipe reports whether the process reads a pipe that it does not write itself, or has a socket for its input, as
// Node gives its children. except is the inode of one that does not count.
func (p Info) ReadsPipe(except uint64) bool {
	dir := ProcPath(p.PID, "fd")
	entries, _ := os.ReadDir(dir) // A process that hides them is taken for none.
	var read, written []uint64
	for _, entry := range entries {
		// A link's own mode says how its file was opened.
		link, linkErr := entry.Info()
		file, err := os.Stat(dir + "/" + entry.Name())
		if linkErr != nil || err != nil {
			continue
		}
		switch inode := file.Sys().(*syscall.Stat_t).Ino; {
		case inode == except:
		case file.Mode()&os.ModeSocket != 0 && entry.Name() == "0":
			return true
		case file.Mode()&os.ModeNamedPipe == 0:
		case link.Mode()&syscall.S_IWUSR != 0:
			written = append(written, inode)
		default:
			read = append(read, inode)
		}
	}
	return slices.ContainsFunc(read, func(inode uint64) bool { return !slices.Contains(written, inode) })
}

// ProcHidesProcesses reports whether /proc is mounted with hidepid, which hides even a user's own undumpable processes.
var ProcHidesProcesses = sync.OnceValue(func() (hides bool) {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		// The last mount covers the others. The kernel lists the option only when it is on.
		if fields := strings.Fields(line); len(fields) > 3 && fields[1] == "/proc" {
			hides = strings.Contains(fields[3], "hidepid=")
		}
	}
	return hides
})

// depth is how many pid namespaces lie between that of /proc and this process's.
var depth = sync.OnceValue(func() int {
	return max(0, len(strings.Fields(readLine("/proc/self/status", "NSpid:")))-1)
})

// ProcPath returns the path of a file in the directory of a process or thread.
func ProcPath(pid int, name string) string {
	if depth() > 0 {
		pid = outerPID(pid)
	}
	return fmt.Sprintf("/proc/%d/%s", pid, name)
}

// outerPID returns the number under which /proc lists a process, or 0.
func outerPID(pid int) (outer int) {
	const pidfdThread = unix.O_EXCL // Since Linux 6.9.
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		fd, err = unix.PidfdOpen(pid, pidfdThread)
	}
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	_, _ = fmt.Sscan(readLine(fmt.Sprint("/proc/self/fdinfo/", fd), "Pid:"), &outer)
	return outer
}

// localPID is the inverse of outerPID.
func localPID(outer int) int {
	if depth() == 0 {
		return outer
	}
	pids := strings.Fields(readLine(fmt.Sprintf("/proc/%d/status", outer), "NSpid:"))
	if len(pids) <= depth() {
		return 0
	}
	// A process of a sibling namespace has a number at this depth too.
	if pid, _ := strconv.Atoi(pids[depth()]); outerPID(pid) == outer {
		return pid
	}
	return 0
}
