//go:build !portable

package tree

import (
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/procfs"
)

// The plugin is the second subreaper: it adopts the tree of a supervisor that dies. A program that embeds the plugin has
// children of its own too, so a run's processes carry a mark: their soft RLIMIT_LOCKS. Linux has ignored that limit since
// 2.4, and passes it on through fork, setsid and exec.
const firstMark, lastMark = 1 << 61, 1 << 62

var adopted = struct {
	// The lock is read-locked while a supervisor starts, and locked while orphans are listed and then touched.
	sync.RWMutex
	supervisors sync.Map // pid → *exec.Cmd
	// terminated is shared by all orphans, so that none gets SIGTERM twice.
	terminated map[procfs.ID]bool
}{terminated: map[procfs.ID]bool{}}

// StartSupervisor starts cmd so that Orphans can find what it leaves. Call forget once it has been reaped.
func StartSupervisor(cmd *exec.Cmd) (forget func(), err error) {
	if err := BecomeSubreaper(); err != nil {
		return nil, err
	}
	adopted.RLock()
	defer adopted.RUnlock()
	if err := startUnblocked(cmd); err != nil {
		return nil, err
	}
	pid := cmd.Process.Pid
	adopted.supervisors.Store(pid, cmd)
	// Where the limit cannot be set, only the command's session is recognised.
	_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: firstMark + uint64(pid), Max: unix.RLIM_INFINITY}, nil)
	return func() { adopted.supervisors.CompareAndDelete(pid, cmd) }, nil
}

func markOf(pid int) uint64 {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) != nil {
		return procfs.LockLimit(pid)
	}
	return limit.Cur
}

// orphans are the marked children of the plugin. Those of several supervisors are stopped together.
type orphans struct{ Members }

// Orphans returns the tree that a dead supervisor left. leader is its command, or 0 if that is not known.
func Orphans(leader int) Tree {
	ownMark := markOf(os.Getpid()) // This program may itself be some run's command.
	isStranger := func(pid int) bool {
		if _, isSupervisor := adopted.supervisors.Load(pid); isSupervisor {
			return true
		}
		mark := markOf(pid)
		session, _ := unix.Getsid(pid)
		return (mark < firstMark || mark > lastMark || mark == ownMark) && (leader == 0 || session != leader)
	}
	roots := func() []int { return slices.DeleteFunc(procfs.OwnChildren(), isStranger) }
	return &orphans{Members{roots: roots, parent: os.Getpid(), terminated: adopted.terminated}}
}

func (o *orphans) Terminate(signal syscall.Signal) {
	adopted.Lock()
	defer adopted.Unlock()
	o.Members.Terminate(signal)
}

func (o *orphans) Kill() {
	adopted.Lock()
	defer adopted.Unlock()
	o.Members.Kill()
}

func (o *orphans) Empty() bool {
	adopted.Lock()
	defer adopted.Unlock()
	// A listing can miss a child while others come and go, so it takes two empty ones.
	for range 2 {
		children := o.roots()
		for _, pid := range children {
			_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil)
		}
		if len(children) > 0 {
			return false
		}
	}
	clear(o.terminated)
	return true
}

// ReapHelpers waits for the helpers of a dead supervisor, which end when they find it gone.
func ReapHelpers(supervisor int) {
	reap := func() (found bool) {
		adopted.Lock()
		defer adopted.Unlock()
		for _, pid := range procfs.OwnChildren() {
			if markOf(pid) == firstMark+uint64(supervisor) {
				_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil)
				found = true
			}
		}
		return found
	}
	// A listing can miss a child while others come and go, so it takes two empty ones.
	for empty, deadline := 0, time.Now().Add(KillWait); empty < 2 && time.Now().Before(deadline); empty++ {
		if reap() {
			empty = -1
			time.Sleep(pollInterval / 4)
		}
	}
}
