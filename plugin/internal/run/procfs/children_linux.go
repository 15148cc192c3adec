package procfs

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
)

var kernelListsChildren = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

// childLister returns a function that gives a process's children, good for one walk.
func childLister() func(pid int) []int {
	if kernelListsChildren() {
		return listedChildren
	}
	return scanChildren()
}

// OwnChildren lists the children of this process.
func OwnChildren() []int {
	return Children(os.Getpid())
}

// Children lists the children of a process.
func Children(pid int) []int {
	return childLister()(pid)
}

func listedChildren(pid int) []int {
	var children []int
	tasks := Path(pid, "task")
	threads, _ := os.ReadDir(tasks)
	for _, thread := range threads {
		list, _ := os.ReadFile(tasks + "/" + thread.Name() + "/children")
		for field := range strings.FieldsSeq(string(list)) {
			if child := parsePID(field); child > 0 {
				children = append(children, child)
			}
		}
	}
	return children
}

func scanChildren() func(pid int) []int {
	children := map[int][]int{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid := parsePID(entry.Name()); pid > 0 {
			if p, exists := Read(pid); exists {
				children[p.Parent] = append(children[p.Parent], pid)
			}
		}
	}
	return func(pid int) []int { return children[pid] }
}

// parsePID reads a number from /proc. It returns 0 if that names no process of this namespace.
func parsePID(text string) int {
	number, _ := strconv.Atoi(text)
	return localPID(number)
}

// WithDescendants returns the roots, which are children of parent, and all beneath them, parents first.
func WithDescendants(parent int, roots []int) []Process {
	list := childLister()
	seen := map[int]bool{}
	var found []Process
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		p, exists := Read(queue[0])
		// A pid that was freed and used again since it was listed has a parent outside the tree.
		if exists && !seen[p.PID] && (p.Hidden || seen[p.Parent] || p.Parent == parent) {
			seen[p.PID] = true
			found = append(found, p)
			queue = append(queue, list(p.PID)...)
		}
	}
	return found
}
