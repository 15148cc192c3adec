package supervise

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// prepareProcess names this process, and resets the signals that commands would otherwise inherit as ignored.
func prepareProcess() {
	// Started through /proc/self/exe, it would be "exe" in top.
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
}
