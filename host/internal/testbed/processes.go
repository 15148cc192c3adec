package testbed

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// patience only turns a hang into a failure; no test depends on it.
const patience = 3 * time.Minute

// Until waits for something that gives no signal, such as the end of a process that is not a child.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(patience); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			t.Fatal("still waiting for", what)
		}
	}
}

// Process is an entry of Linux's /proc.
type Process struct {
	PID, Parent int
	Zombie      bool
	// Command is the arguments, joined by spaces.
	Command string
}

// Find returns a process, and whether it exists.
func Find(pid int) (Process, bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) < 2 {
		return Process{}, false
	}
	parent, _ := strconv.Atoi(fields[1])
	args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return Process{pid, parent, fields[0] == "Z", strings.TrimSpace(strings.ReplaceAll(string(args), "\x00", " "))}, true
}

// AnyAlive reports whether any of the processes still runs.
func AnyAlive(pids ...int) bool {
	return slices.ContainsFunc(pids, func(pid int) bool {
		p, exists := Find(pid)
		return exists && !p.Zombie
	})
}

// Descendants lists the processes beneath pid, zombies included, parents first.
func Descendants(pid int) []Process {
	children := map[int][]Process{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil {
			if p, exists := Find(number); exists {
				children[p.Parent] = append(children[p.Parent], p)
			}
		}
	}
	found := children[pid]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// Ancestors lists the processes between pid and top, nearest to pid first.
func Ancestors(pid, top int) []int {
	var chain []int
	for p, exists := Find(pid); exists && p.Parent != top && p.Parent > 1; p, exists = Find(p.Parent) {
		chain = append(chain, p.Parent)
	}
	return chain
}

// PIDs parses numbers that a command printed.
func PIDs(text string) []int {
	var pids []int
	for field := range strings.FieldsSeq(text) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// PeakMiB returns the most memory that a live process has had resident.
func PeakMiB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	return float64(PIDs(peak)[0]) / 1024
}
