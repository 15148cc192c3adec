//go:build !portable

package tree

import (
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/procfs"
)

// BecomeSubreaper makes this process the parent of every orphan beneath it.
var BecomeSubreaper = sync.OnceValue(func() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) })

// Members are descendants of this subreaper, however they try to detach.
type Members struct {
	// roots returns the children of parent that belong to the tree.
	roots                        func() []int
	parent                       int
	helpers                      map[int]bool
	terminated, filters, doubted map[procfs.ID]bool
}

// Of returns the tree of a supervisor's command: all that is beneath the supervisor, but for its helpers.
func Of(_ int, helpers map[int]bool) *Members {
	roots := func() []int {
		return slices.DeleteFunc(procfs.OwnChildren(), func(pid int) bool { return helpers[pid] })
	}
	return &Members{roots: roots, parent: os.Getpid(), helpers: helpers}
}

// Beneath returns the tree of a sandbox's init process, which must not be reaped while the tree is in use.
func Beneath(init int) *Members {
	return &Members{roots: func() []int { return procfs.Children(init) }, parent: init}
}

// NoneLeft needs no deep search: a subreaper without children has no descendants.
func (m *Members) NoneLeft(childless bool) bool {
	return childless || len(m.helpers) > 0 && len(m.roots()) == 0
}

// Terminate sends the signal and SIGCONT to the whole tree. Later calls reach only new orphans and their descendants: what
// a process starts while it cleans up is its own to end.
func (m *Members) Terminate(signal syscall.Signal) {
	if m.terminated == nil {
		m.terminated = map[procfs.ID]bool{}
	}
	fresh := slices.DeleteFunc(m.roots(), func(pid int) bool {
		p, _ := procfs.Read(pid)
		return m.terminated[p.ID]
	})
	for _, p := range procfs.WithDescendants(m.parent, fresh) {
		if !m.terminated[p.ID] {
			m.terminated[p.ID] = true
			p.Signal(signal, syscall.SIGCONT)
		}
	}
}

// Kill sends SIGKILL to the whole tree.
func (m *Members) Kill() {
	roots := m.roots()
	// An unreaped child keeps its pid and its group's id, and a group dies as one even while its members fork.
	for _, pid := range roots {
		if group, err := syscall.Getpgid(pid); err == nil && group > 1 && group != syscall.Getpgrp() {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	for _, p := range procfs.WithDescendants(m.parent, roots) {
		p.Signal(syscall.SIGKILL)
	}
}

// Measure samples the tree. Shared pages count once for each process, unless that would pass memoryLimit; then the
// slower, exact figure is taken.
func (m *Members) Measure(memoryLimit int64) (total Usage) {
	processes := procfs.WithDescendants(m.parent, m.roots())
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
func OwnPeakSize() int64 { return procfs.OwnPeakSize() }
