package process

import (
	"os"
	"os/exec"
	"slices"
	"testing"
)

// Some kernels lack /proc/PID/task/TID/children, so no run on this one may reach the scan.
func TestScanFindsChildren(t *testing.T) {
	child := exec.Command("sleep", "999")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = child.Process.Kill(), child.Wait() }()
	if got := scanChildren()(os.Getpid()); !slices.Equal(got, []int{child.Process.Pid}) {
		t.Errorf("the children are %v, want %d", got, child.Process.Pid)
	}
}
