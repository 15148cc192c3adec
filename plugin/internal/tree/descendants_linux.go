//go:build !portable

package tree

import (
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/procfs"
)

// BecomeSubreaper makes this process the parent of every orphan beneath it.
var BecomeSubreaper = sync.OnceValue(func() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) })

// Members are descendants of this subreaper, however they try to detach.
type Members struct {
	// roots returns the children of this process that belong to the tree.
	roots      func() []int
	terminated map[procfs.ID]bool
}

// Of returns the tree of a supervisor's command: all that is beneath the supervisor.
func Of(int) *Members {
	return &Members{roots: procfs.OwnChildren}
}

// NoneLeft needs no search: a subreaper without children has no descendants.
func (*Members) NoneLeft(childless bool) bool {
	return childless
}

// Terminate sends SIGTERM and SIGCONT to the whole tree. Later calls reach only new orphans and their descendants: what
// a process starts while it cleans up is its own to end.
func (m *Members) Terminate() {
	if m.terminated == nil {
		m.terminated = map[procfs.ID]bool{}
	}
	fresh := slices.DeleteFunc(m.roots(), func(pid int) bool {
		p, _ := procfs.Read(pid)
		return m.terminated[p.ID]
	})
	for _, p := range procfs.WithDescendants(fresh) {
		if !m.terminated[p.ID] {
			m.terminated[p.ID] = true
			p.Signal(syscall.SIGTERM, syscall.SIGCONT)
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
	for _, p := range procfs.WithDescendants(roots) {
		p.Signal(syscall.SIGKILL)
	}
}

// Measure samples the tree. Shared pages count once for each process, unless that would pass memoryLimit; then the
// slower, exact figure is taken.
func (m *Members) Measure(memoryLimit int64) (total Usage) {
	processes := procfs.WithDescendants(m.roots())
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
