//go:build !portable

package supervise

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// selfPath is the running binary even after its file has been replaced.
const selfPath = "/proc/self/exe"

var becomeSubreaper = sync.OnceValue(func() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) })

func becomeSupervisor() error {
	// Started through selfPath, it would be "exe" in top.
	_ = os.WriteFile("/proc/self/comm", []byte("run-supervisor"), 0)
	// Go leaves the C library's signals as it finds them, and posix_spawn leaves them ignored.
	type action struct{ handler, flags, restorer, mask uintptr }
	const ignored, maskBytes = 1, 8
	for _, signal := range []uintptr{32, 33, 34} {
		var current, standard action
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, 0, uintptr(unsafe.Pointer(&current)), maskBytes, 0, 0)
		if current.handler == ignored {
			_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&standard)), 0, maskBytes, 0, 0)
		}
	}
	return becomeSubreaper()
}

// The plugin is the second subreaper: it inherits the tree of a supervisor that dies.
var (
	// adopting is read-locked while a supervisor starts, and locked while orphans are listed and then touched.
	adopting    sync.RWMutex
	supervisors sync.Map // pid → *exec.Cmd
)

// startSupervisor starts cmd with no signal blocked. Call forget once it has been reaped.
func startSupervisor(cmd *exec.Cmd) (forget func(), err error) {
	if err := becomeSubreaper(); err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var blocked unix.Sigset_t
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, &blocked); err != nil {
		return nil, err
	}
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &blocked, nil) }()

	adopting.RLock()
	defer adopting.RUnlock()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	pid := cmd.Process.Pid
	supervisors.Store(pid, cmd)
	return func() { supervisors.CompareAndDelete(pid, cmd) }, nil
}

// adopted is the plugin's children that it did not start. The orphans of several supervisors cannot be told apart, so
// the shortest grace period among their runs applies.
type adopted struct{ tree }

// The orphans share one record of who has had SIGTERM, for as long as any is left.
var allAdopted = adopted{tree{roots: adoptedChildren}}

func orphansOf(int) orphans { return &allAdopted }

func adoptedChildren() []int {
	ownSession, _ := unix.Getsid(0)
	return slices.DeleteFunc(childrenOf(os.Getpid()), func(pid int) bool {
		if _, isSupervisor := supervisors.Load(pid); isSupervisor {
			return true
		}
		// Every command has a session of its own; an ordinary child of this program does not.
		session, err := unix.Getsid(pid)
		return err != nil || session == ownSession
	})
}

func (a *adopted) terminate() {
	adopting.Lock()
	defer adopting.Unlock()
	a.tree.terminate()
}

func (a *adopted) kill() {
	adopting.Lock()
	defer adopting.Unlock()
	a.tree.kill()
}

func (a *adopted) gone() bool {
	adopting.Lock()
	defer adopting.Unlock()
	// A listing can miss a child while others come and go, so it takes two empty ones.
	for range 2 {
		children := adoptedChildren()
		for _, pid := range children {
			_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil)
		}
		if len(children) > 0 {
			return false
		}
	}
	a.terminated = nil
	return true
}
