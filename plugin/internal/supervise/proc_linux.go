//go:build !portable

package supervise

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// clockTick is the unit of the times in /proc, on every architecture that Go supports.
const clockTick = 10 * time.Millisecond

// process is an entry of /proc.
type process struct {
	processID
	parent, group int
	zombie        bool
	// cpu includes the children that it has reaped.
	cpu      time.Duration
	resident int64
}

// processID stays unique when a pid is used again.
type processID struct {
	pid     int
	started int64
}

func readProcess(pid int) (p process, exists bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The name comes in parentheses and may hold anything. The third field of proc(5) follows it.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) < 22 {
		return process{}, false
	}
	field := func(number int) int64 {
		value, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return value
	}
	return process{
		processID: processID{pid, field(22)},
		parent:    int(field(4)), group: int(field(5)),
		zombie:   fields[0] == "Z" && field(20) <= 1,
		cpu:      time.Duration(field(14)+field(15)+field(16)+field(17)) * clockTick,
		resident: field(24) * int64(os.Getpagesize()),
	}, true
}

// signal reaches p or nobody: the handle is taken first, and then checked to be for the same process.
func (p process) signal(signals ...syscall.Signal) {
	handle, err := os.FindProcess(p.pid)
	if err != nil {
		return
	}
	defer func() { _ = handle.Release() }()
	if now, _ := readProcess(p.pid); now.processID == p.processID {
		for _, signal := range signals {
			_ = handle.Signal(signal)
		}
	}
}

// proportionalSize counts a page that several processes share only in part.
func (p process) proportionalSize() int64 {
	if size, listed := readSize(fmt.Sprintf("/proc/%d/smaps_rollup", p.pid), "Pss"); listed {
		return size
	}
	// Either it hides its pages, or it has ended and has none.
	now, _ := readProcess(p.pid)
	return now.resident
}

// ownPeakSize is not taken from getrusage, whose figure includes the process that started this one.
func ownPeakSize() int64 {
	size, _ := readSize("/proc/self/status", "VmHWM")
	return size
}

// readSize returns the bytes on a line such as "Pss: 12 kB".
func readSize(file, label string) (size int64, listed bool) {
	text, _ := os.ReadFile(file)
	_, rest, _ := strings.Cut(string(text), "\n"+label+":")
	_, err := fmt.Sscan(rest, &size)
	return size << 10, err == nil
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

func childrenOf(pid int) []int {
	return childLister()(pid)
}

func listedChildren(pid int) []int {
	var children []int
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		list, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/children", pid, thread.Name()))
		for field := range strings.FieldsSeq(string(list)) {
			if child, err := strconv.Atoi(field); err == nil {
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
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, exists := readProcess(pid); exists {
				children[p.parent] = append(children[p.parent], pid)
			}
		}
	}
	return func(pid int) []int { return children[pid] }
}

// withDescendants returns the roots and all beneath them, parents first.
func withDescendants(roots []int) []process {
	list := childLister()
	seen := map[int]bool{}
	var found []process
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		p, exists := readProcess(queue[0])
		// A pid that was freed and used again since it was listed has a parent outside the tree.
		if exists && !seen[p.pid] && (seen[p.parent] || p.parent == os.Getpid()) {
			seen[p.pid] = true
			found = append(found, p)
			queue = append(queue, list(p.pid)...)
		}
	}
	return found
}
