package resolve

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ExecLimits returns the longest argument or variable, and the most that all may add up to. See execve(2).
var ExecLimits = sync.OnceValues(func() (maxString, maxTotal int) {
	stack := unix.Rlimit{Cur: 8 << 20}
	_ = unix.Getrlimit(unix.RLIMIT_STACK, &stack)
	const interpreterRoom = 1 << 10 // A script's shebang adds arguments.
	return 32*os.Getpagesize() - 1, int(max(min(stack.Cur/4, 6<<20), 128<<10)) - interpreterRoom
})
