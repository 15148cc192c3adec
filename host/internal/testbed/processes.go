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

// hangTimeout only turns a hang into a failure; no test depends on it.
const hangTimeout = 3 * time.Minute

// Until waits for something that gives no signal, such as the end of a process that is not a child.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	UntilWithin(t, hangTimeout, what, holds)
}

// UntilWithin is Until for something that a long timer of another program brings about.
func UntilWithin(t testing.TB, timeout time.Duration, what string, holds func() bool) {
	t.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(timeout); !holds(); <-ticker.C {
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

// InTurns times both functions alternately, so that a noisy machine slows them alike, and reports their medians.
func InTurns(b *testing.B, batch int, ours, bare func()) {
	var times [2][]time.Duration
	for b.Loop() {
		for i, work := range []func(){ours, bare} {
			for range batch {
				start := time.Now()
				work()
				times[i] = append(times[i], time.Since(start))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(MedianMS(times[0]), "host-ms")
	b.ReportMetric(MedianMS(times[1]), "bare-ms")
	b.ReportMetric(MedianMS(times[0])/MedianMS(times[1]), "ratio")
}

// MedianMS sorts the times.
func MedianMS(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1000
}
