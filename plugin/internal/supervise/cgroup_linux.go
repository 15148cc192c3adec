//go:build !portable

package supervise

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// cgroup is the directory of one run's. It is empty for a run that has none.
type cgroup string

// The kernel counts threads, and limits.processes does not. So sampling keeps the exact number, and the cgroup stops a
// run that forks faster than it is sampled.
const spareThreads, threadsPerProcess = 1024, 64

func newCgroup(j *spec.Job) (cgroup, error) {
	if j.Command.CgroupParent == "" {
		return "", nil
	}
	dir, err := os.MkdirTemp(j.Command.CgroupParent, "run-")
	if err != nil {
		return "", err
	}
	c := cgroup(dir)
	if bytes := j.Limits.MemoryBytes; bytes > 0 {
		err = cmp.Or(c.set("memory.max", bytes), c.set("memory.oom.group", 1))
		_ = c.set("memory.swap.max", 0) // A kernel without swap accounting lacks the file.
	}
	if count := j.Limits.Processes; count > 0 {
		const mostPIDs = 1 << 22
		err = cmp.Or(err, c.set("pids.max", int64(min(spareThreads+threadsPerProcess*count, mostPIDs))))
	}
	if err != nil {
		c.remove()
	}
	return c, err
}

func (c cgroup) set(file string, value int64) error {
	if c == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(string(c), file), strconv.AppendInt(nil, value, 10), 0)
}

func (c cgroup) take(pid int) error { return c.set("cgroup.procs", int64(pid)) }

// exceeded returns the limit of its own that the kernel has enforced, or 0.
func (c cgroup) exceeded() spec.Reason {
	has := func(file, event string) bool {
		text, _ := os.ReadFile(filepath.Join(string(c), file))
		return slices.ContainsFunc(strings.Split(string(text), "\n"), func(line string) bool {
			return strings.HasPrefix(line, event+" ") && line != event+" 0"
		})
	}
	switch {
	case c == "":
		return 0
	case has("memory.events", "oom") && has("memory.events", "oom_kill"):
		return spec.OverMemory
	case has("pids.events", "max"):
		return spec.OverProcesses
	default:
		return 0
	}
}

// remove waits a moment for a sandbox's init process, which ends after the run. What is left goes with the host's
// scope.
func (c cgroup) remove() {
	const attempts = 50
	for attempt := 0; c != "" && errors.Is(unix.Rmdir(string(c)), unix.EBUSY) && attempt < attempts; attempt++ {
		time.Sleep(pollInterval)
	}
}
