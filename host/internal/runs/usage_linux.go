package runs

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// processTable is /proc, read once when it is first needed.
type processTable struct {
	processes map[int]process
	children  map[int][]int
}

type process struct {
	parent       int
	ticks, pages int64
}

func (t *processTable) read() {
	t.processes, t.children = map[int]process{}, map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		// The name comes in parentheses and may hold anything. The third field of proc(5) follows it.
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) >= 22 {
			field := func(number int) int64 {
				value, _ := strconv.ParseInt(fields[number-3], 10, 64)
				return value
			}
			p := process{int(field(4)), field(14) + field(15) + field(16) + field(17), field(24)}
			t.processes[pid], t.children[p.parent] = p, append(t.children[p.parent], pid)
		}
	}
}

// measure adds up the processes beneath a run's supervisor, but for the adapter's own; without one, the run's process
// and those beneath it.
func (t *processTable) measure(spawned shared.Spawned) (cpuSec float64, memoryBytes int64) {
	const ticksPerSecond = 100
	if t.processes == nil {
		t.read()
	}
	queue, adapter := []int{spawned.PID}, ""
	if spawned.Supervisor != 0 {
		queue, adapter = slices.Clone(t.children[spawned.Supervisor]), programOf(spawned.Supervisor)
	}
	for seen := map[int]bool{}; len(queue) > 0; queue = queue[1:] {
		pid := queue[0]
		if seen[pid] {
			continue
		}
		seen[pid], queue = true, append(queue, t.children[pid]...)
		if p := t.processes[pid]; p.parent != spawned.Supervisor || pid == spawned.PID || programOf(pid) != adapter {
			cpuSec, memoryBytes = cpuSec+float64(p.ticks), memoryBytes+p.pages*int64(os.Getpagesize())
		}
	}
	return cpuSec / ticksPerSecond, memoryBytes
}

func programOf(pid int) string {
	line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	program, _, _ := strings.Cut(string(line), "\x00")
	return program
}
