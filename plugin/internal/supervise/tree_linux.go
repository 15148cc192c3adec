//go:build !portable

package supervise

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
)

// becomeSubreaper makes this process the parent of every orphan beneath it.
var becomeSubreaper = sync.OnceValue(func() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) })

// members are descendants of this subreaper, however they try to detach.
type members struct {
	// roots returns the children of parent that belong to the tree.
	roots                        func() []int
	parent                       int
	helpers                      map[int]bool
	terminated, filters, doubted map[process.ID]bool
}

// commandTree returns the tree of a supervisor's command: all that is beneath the supervisor, but for its helpers.
func commandTree(_ int, helpers map[int]bool) *members {
	roots := func() []int {
		return slices.DeleteFunc(process.OwnChildren(), func(pid int) bool { return helpers[pid] })
	}
	return &members{roots: roots, parent: os.Getpid(), helpers: helpers}
}

// sandboxTree returns the tree of a sandbox's init process, which must not be reaped while the tree is in use.
func sandboxTree(init int) *members {
	return &members{roots: func() []int { return process.Children(init) }, parent: init}
}

// NoneLeft needs no deep search: a subreaper without children has no descendants.
func (m *members) NoneLeft(childless bool) bool {
	return childless || len(m.helpers) > 0 && len(m.roots()) == 0
}

// Terminate sends the signal and SIGCONT to the whole tree. Later calls reach only new orphans and their descendants:
// what a process starts while it cleans up is its own to end.
func (m *members) Terminate(signal syscall.Signal) {
	if m.terminated == nil {
		m.terminated = map[process.ID]bool{}
	}
	fresh := slices.DeleteFunc(m.roots(), func(pid int) bool {
		p, _ := process.Read(pid)
		return m.terminated[p.ID]
	})
	for _, p := range process.WithDescendants(m.parent, fresh) {
		if !m.terminated[p.ID] {
			m.terminated[p.ID] = true
			p.Signal(signal, syscall.SIGCONT)
		}
	}
}

// Kill sends SIGKILL to the whole tree.
func (m *members) Kill() {
	roots := m.roots()
	// An unreaped child keeps its pid and its group's id, and a group dies as one even while its members fork.
	for _, pid := range roots {
		if group, err := syscall.Getpgid(pid); err == nil && group > 1 && group != syscall.Getpgrp() {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	for _, p := range process.WithDescendants(m.parent, roots) {
		p.Signal(syscall.SIGKILL)
	}
}

// Measure samples the tree. Shared pages count once for each process, unless that would pass memoryLimit; then the
// slower, exact figure is taken.
func (m *members) Measure(memoryLimit int64) (total usage) {
	processes := process.WithDescendants(m.parent, m.roots())
	for _, p := range processes {
		total.CPU += p.CPU
		total.Memory += p.Resident
		total.Hidden = total.Hidden || p.Hidden
		if !p.Zombie {
			total.Processes++
		}
	}
	// A second look confirms an excess: shares of a page grow while they are read, if other sharers exit.
	for look := 0; look < 2 && memoryLimit > 0 && total.Memory > memoryLimit; look++ {
		total.Memory = 0
		for _, p := range processes {
			total.Memory += p.ProportionalSize()
		}
	}
	return total
}

// OwnPeakSize returns the most memory that this process has had.
func OwnPeakSize() int64 { return process.OwnPeakSize() }

// SpareFilters asks all to end but those that read a pipe, and their descendants. The others may hold that pipe open.
// input is the inode of the run's own input, and elapsed the time since the command's exit.
func (m *members) SpareFilters(input uint64, elapsed time.Duration) (left leftovers) {
	if m.filters == nil {
		m.filters, m.doubted, m.terminated = map[process.ID]bool{}, map[process.ID]bool{}, map[process.ID]bool{}
	}
	isFilter, isEnding := map[int]bool{}, map[int]bool{}
	for _, p := range process.WithDescendants(m.parent, m.roots()) {
		switch {
		case p.Zombie:
		case m.terminated[p.ID]:
			isEnding[p.PID] = true
		case m.filters[p.ID] || isFilter[p.Parent] || p.ReadsPipe(input):
			m.filters[p.ID], isFilter[p.PID] = true, true
			left.Filters = append(left.Filters, p.Name)
		case isEnding[p.Parent] && !m.doubted[p.ID]: // What a process starts while it cleans up is its own to end.
			isEnding[p.PID] = true
		case p.Busy && elapsed < doubtTime: // One that was just forked has yet to arrange its descriptors.
			left.Undecided, m.doubted[p.ID] = true, true
		default:
			m.terminated[p.ID] = true
			left.Stopped = append(left.Stopped, p.Name)
			p.Signal(syscall.SIGTERM, syscall.SIGCONT)
		}
	}
	return left
}

// startUnblocked starts cmd with no signal blocked. A child inherits the mask of the thread that starts it.
func startUnblocked(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked unix.Sigset_t
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, &blocked); err != nil {
		return err
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &blocked, nil) }()
	return cmd.Start()
}

// The plugin is the second subreaper: it adopts the tree of a supervisor that dies. A program that embeds the plugin
// has children of its own too, so a run's processes carry a mark: their soft RLIMIT_LOCKS. Linux has ignored that limit
// since 2.4, and passes it on through fork, setsid and exec.
const firstMark, lastMark = 1 << 61, 1 << 62

var adopted = struct {
	// The lock is read-locked while a supervisor starts, and locked while orphans are listed and then touched.
	sync.RWMutex
	supervisors sync.Map // pid → *exec.Cmd
	// terminated is shared by all orphans, so that none gets SIGTERM twice.
	terminated map[process.ID]bool
}{terminated: map[process.ID]bool{}}

// startSupervisor starts cmd so that Orphans can find what it leaves. Call forget once it has been reaped.
func startSupervisor(cmd *exec.Cmd) (forget func(), err error) {
	if err := becomeSubreaper(); err != nil {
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
		return process.LockLimit(pid)
	}
	return limit.Cur
}

// orphans are the marked children of the plugin. Those of several supervisors are stopped together.
type orphans struct{ members }

// orphansOf returns the tree that a dead supervisor left. leader is its command, or 0 if that is not known.
func orphansOf(leader int) tree {
	ownMark := markOf(os.Getpid()) // This program may itself be some run's command.
	isStranger := func(pid int) bool {
		if _, isSupervisor := adopted.supervisors.Load(pid); isSupervisor {
			return true
		}
		mark := markOf(pid)
		session, _ := unix.Getsid(pid)
		return (mark < firstMark || mark > lastMark || mark == ownMark) && (leader == 0 || session != leader)
	}
	roots := func() []int { return slices.DeleteFunc(process.OwnChildren(), isStranger) }
	return &orphans{members{roots: roots, parent: os.Getpid(), terminated: adopted.terminated}}
}

func (o *orphans) Terminate(signal syscall.Signal) {
	adopted.Lock()
	defer adopted.Unlock()
	o.members.Terminate(signal)
}

func (o *orphans) Kill() {
	adopted.Lock()
	defer adopted.Unlock()
	o.members.Kill()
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

// reapHelpers waits for the helpers of a dead supervisor, which end when they find it gone.
func reapHelpers(supervisor int) {
	reap := func() (found bool) {
		adopted.Lock()
		defer adopted.Unlock()
		for _, pid := range process.OwnChildren() {
			if markOf(pid) == firstMark+uint64(supervisor) {
				_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil)
				found = true
			}
		}
		return found
	}
	// A listing can miss a child while others come and go, so it takes two empty ones.
	for empty, deadline := 0, time.Now().Add(killWait); empty < 2 && time.Now().Before(deadline); empty++ {
		if reap() {
			empty = -1
			time.Sleep(pollInterval / 4)
		}
	}
}
