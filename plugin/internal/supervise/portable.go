//go:build unix && (!linux || portable)

package supervise

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

// This file is the path for systems without subreapers, such as macOS. The "portable" build tag selects it on Linux.

// CanConfine is whether this build can apply a sandbox, a user and limits other than on output.
const CanConfine = false

var selfPath, _ = os.Executable()

func becomeSupervisor() error { return nil }

func startSupervisor(cmd *exec.Cmd) (forget func(), err error) { return func() {}, cmd.Start() }

func launchConfined(Command, []uintptr) (int, func(), *StartFailure) {
	return 0, nil, failAt(StageConfine, errors.ErrUnsupported)
}

func confine(*channel) {}

// tree is the command's process group. A process that leaves the group is out of reach.
type tree struct {
	group      int
	terminated bool
}

func newTree(leader int) *tree { return &tree{group: leader} }

func orphansOf(leader int) orphans { return newTree(leader) }

func (t *tree) isEmpty(bool) bool { return t.gone() }

func (t *tree) gone() bool { return t.group == 0 || syscall.Kill(-t.group, 0) != nil }

func (t *tree) terminate() {
	if !t.terminated {
		t.terminated = true
		_ = syscall.Kill(-t.group, syscall.SIGTERM)
		_ = syscall.Kill(-t.group, syscall.SIGCONT)
	}
}

func (t *tree) kill() { _ = syscall.Kill(-t.group, syscall.SIGKILL) }

func (*tree) measure(int64) usage { return usage{} }

func ownPeakSize() int64 { return 0 }
