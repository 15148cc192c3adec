//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"math"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// rule gives a system call an action when all the conditions hold.
type rule struct {
	conditions []condition
	action     uint32
}

// condition compares 32 masked bits of struct seccomp_data.
type condition struct{ offset, mask, value uint32 }

const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
	x32Bit       = 0x40000000
)

func masked(arg, mask, value uint32) condition { return condition{argsOffset + 8*arg, mask, value} }

func is(arg, value uint32) condition { return masked(arg, math.MaxUint32, value) }

func has(arg, flag uint32) condition { return masked(arg, flag, flag) }

func when(call, action uint32, conditions ...condition) rule {
	return rule{append([]condition{{numberOffset, math.MaxUint32, call}}, conditions...), action}
}

func always(action uint32, calls ...uint32) []rule {
	rules := make([]rule, len(calls))
	for i, call := range calls {
		rules[i] = when(call, action)
	}
	return rules
}

func assemble(rules []rule) []unix.SockFilter {
	const (
		load   = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
		and    = unix.BPF_ALU | unix.BPF_AND | unix.BPF_K
		equals = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
		decide = unix.BPF_RET | unix.BPF_K
	)
	native := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]
	// The 32-bit conventions number their calls differently, so the rules would miss them.
	program := []unix.SockFilter{{Code: load, K: archOffset}, {Code: equals, K: native, Jt: 1}, {Code: decide, K: absent}}
	for _, r := range slices.Concat([]rule{{[]condition{{numberOffset, x32Bit, x32Bit}}, absent}}, rules, []rule{{nil, allow}}) {
		for i, c := range r.conditions {
			toNextRule := uint8(3*(len(r.conditions)-1-i) + 1)
			program = append(program,
				unix.SockFilter{Code: load, K: c.offset},
				unix.SockFilter{Code: and, K: c.mask},
				unix.SockFilter{Code: equals, K: c.value, Jf: toNextRule})
		}
		program = append(program, unix.SockFilter{Code: decide, K: r.action})
	}
	return program
}

func installFilter(rules []rule, abi int) (listener int, err error) {
	flags := uintptr(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)
	if abi >= spec.ABIWaitKillable {
		flags |= unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	program := assemble(rules)
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
	if errno != 0 {
		return -1, os.NewSyscallError("seccomp", errno)
	}
	return int(fd), nil
}

// isIntercepted reports whether another program answers this one's system calls. Linux lets only one do so, and a guard
// would be the second.
func isIntercepted() bool {
	refusal := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked, so that the trial filter ends with its thread.
		_ = forbidNewPrivileges()
		listener, err := installFilter(nil, 0)
		_ = unix.Close(listener)
		refusal <- err
	}()
	return errors.Is(<-refusal, unix.EBUSY)
}
