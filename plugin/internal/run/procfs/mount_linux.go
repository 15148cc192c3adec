package procfs

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// HidesProcesses reports whether /proc is mounted with hidepid, which hides even a user's own undumpable processes.
var HidesProcesses = sync.OnceValue(func() (hides bool) {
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

// Path returns the path of a file in the directory of a process or thread.
func Path(pid int, name string) string {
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
