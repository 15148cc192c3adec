//go:build !portable

package supervise

import (
	"os"
	"slices"
	"syscall"
)

// tree is every descendant of this subreaper, however it tries to detach.
type tree struct {
	// roots returns the children of this process that belong to the tree.
	roots      func() []int
	terminated map[processID]bool
}

func newTree(int) *tree {
	return &tree{roots: func() []int { return childrenOf(os.Getpid()) }}
}

// isEmpty needs no search: a subreaper without children has no descendants.
func (*tree) isEmpty(childless bool) bool {
	return childless
}

// terminate sends SIGTERM and SIGCONT to the whole tree. Later calls reach only new orphans and their descendants: what
// a process starts while it cleans up is its own to end.
func (t *tree) terminate() {
	if t.terminated == nil {
		t.terminated = map[processID]bool{}
	}
	fresh := slices.DeleteFunc(t.roots(), func(pid int) bool {
		p, _ := readProcess(pid)
		return t.terminated[p.processID]
	})
	for _, p := range withDescendants(fresh) {
		if !t.terminated[p.processID] {
			t.terminated[p.processID] = true
			p.signal(syscall.SIGTERM, syscall.SIGCONT)
		}
	}
}

func (t *tree) kill() {
	roots := t.roots()
	// An unreaped child keeps its pid and its group's id, and a group dies as one even while its members fork.
	for _, pid := range roots {
		if group, err := syscall.Getpgid(pid); err == nil && group > 1 && group != syscall.Getpgrp() {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	for _, p := range withDescendants(roots) {
		p.signal(syscall.SIGKILL)
	}
}

// measure samples the tree. Shared pages count once for each process, unless that would pass memoryLimit; then the
// slower, exact figure is taken.
func (t *tree) measure(memoryLimit int64) (total usage) {
	processes := withDescendants(t.roots())
	for _, p := range processes {
		total.cpu += p.cpu
		total.memory += p.resident
		if !p.zombie {
			total.processes++
		}
	}
	// A second look confirms an excess: shares of a page grow while they are read, if other sharers exit.
	for look := 0; look < 2 && memoryLimit > 0 && total.memory > memoryLimit; look++ {
		total.memory = 0
		for _, p := range processes {
			total.memory += p.proportionalSize()
		}
	}
	return total
}
