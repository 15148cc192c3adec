package host_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

func TestExhaustedDescriptorsFailClearlyAndThenRecover(t *testing.T) {
	k := withPlugin(t, host.Options{})
	k.serving()
	for _, starveSupervisors := range []bool{false, true} {
		// Any of the warm supervisors may get the run, so they are starved together.
		limits := map[int]unix.Rlimit{}
		for _, p := range testbed.Descendants(os.Getpid()) {
			if strings.HasSuffix(p.Command, "(supervisor)") == starveSupervisors {
				var limit unix.Rlimit
				k.must(unix.Prlimit(p.PID, unix.RLIMIT_NOFILE, nil, &limit))
				k.must(unix.Prlimit(p.PID, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: limit.Max}, nil))
				limits[p.PID] = limit
			}
		}
		k.run(`{"command":"true"}`) // It takes the pipes that were made ahead.
		k.want(k.run(`{"command":"true"}`), shared.CodeSpawnFailed, "too many open files", "ulimit -n")
		for pid, limit := range limits {
			_ = unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil)
		}
		k.wantServing("1.0.0")
	}
}

func TestFullDiskFailsClearlyAndThenRecovers(t *testing.T) {
	k := withPlugin(t, host.Options{})
	if err := unix.Mount("tmpfs", os.TempDir(), "tmpfs", 0, "size=64k"); err != nil {
		t.Skip("mounting a small disk needs root:", err)
	}
	defer func() { k.must(unix.Unmount(os.TempDir(), unix.MNT_DETACH)) }()
	filler := os.TempDir() + "/filler"
	_ = os.WriteFile(filler, []byte(strings.Repeat("x", 1<<20)), 0o600)
	k.want(k.run(`{"command":"true"}`), shared.CodeSpawnFailed, "no space left", "disk space")
	k.must(os.Remove(filler))
	k.wantServing("1.0.0")
}
