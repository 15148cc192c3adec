//go:build unix && (!linux || portable)

package supervise

import (
	"os/exec"
	"syscall"
)

// becomeSubreaper does nothing: this system has no subreapers.
func becomeSubreaper() error { return nil }

// members are the command's process group. A process that leaves the group is out of reach.
type members struct {
	noFilters
	group      int
	terminated bool
}

// commandTree returns the tree of a supervisor's command.
func commandTree(leader int, _ map[int]bool) *members { return &members{group: leader} }

// startSupervisor starts cmd.
func startSupervisor(cmd *exec.Cmd) (forget func(), err error) { return func() {}, cmd.Start() }

// orphansOf returns the tree that a dead supervisor left. leader is its command, or 0 if that is not known.
func orphansOf(leader int) tree { return commandTree(leader, nil) }

// reapHelpers does nothing: supervisors have no helpers on this system.
func reapHelpers(int) {}

// NoneLeft asks the system, because the group's members need not be children of this process.
func (m *members) NoneLeft(bool) bool { return m.Empty() }

// Empty implements Tree.
func (m *members) Empty() bool { return m.group == 0 || syscall.Kill(-m.group, 0) != nil }

// Terminate implements Tree.
func (m *members) Terminate(signal syscall.Signal) {
	if !m.terminated {
		m.terminated = true
		_ = syscall.Kill(-m.group, signal)
		_ = syscall.Kill(-m.group, syscall.SIGCONT)
	}
}

// Kill implements Tree.
func (m *members) Kill() { _ = syscall.Kill(-m.group, syscall.SIGKILL) }

// Measure has nothing to go by on this system.
func (*members) Measure(int64) usage { return usage{} }

// OwnPeakSize is not known on this system.
func OwnPeakSize() int64 { return 0 }
