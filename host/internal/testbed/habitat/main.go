//go:build linux

// Command habitat runs a program with the system calls that another kind of machine leaves it.
//
//	habitat docker|ubuntu PROGRAM [ARGUMENT...]
//
// "docker" refuses the calls that Docker's default seccomp profile refuses to an ordinary user and that the adapter or
// its tests could make. "ubuntu" lets a user namespace be made and nothing be mounted in it, which is the effect of
// Ubuntu 24.04's AppArmor rule. Neither imitates AppArmor itself, nor Docker's masks on /proc.
package main

import (
	"cmp"
	"log"
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

var mountCalls = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT,
	unix.SYS_FSPICK, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
}

// refusals has, for each habitat, the calls that fail with each error.
var refusals = map[string]map[unix.Errno][]uint32{
	"ubuntu": {unix.EACCES: mountCalls},
	"docker": {
		unix.ENOSYS: {unix.SYS_CLONE3},
		unix.EPERM: append([]uint32{
			unix.SYS_UNSHARE, unix.SYS_SETNS, unix.SYS_PIDFD_GETFD, unix.SYS_KCMP, unix.SYS_BPF, unix.SYS_KEYCTL,
			unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_FANOTIFY_INIT, unix.SYS_IO_URING_SETUP, unix.SYS_USERFAULTFD,
		}, mountCalls...),
	},
}

func filterOf(habitat string) []unix.SockFilter {
	const (
		numberOffset, firstArgumentOffset = 0, 16
		anyNamespace                      = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC |
			unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	)
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_ABS, K: offset}
	}
	unless := func(test uint16, value uint32, skipped uint8) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test, K: value, Jf: skipped}
	}
	fail := func(errno unix.Errno) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	program := []unix.SockFilter{load(numberOffset)}
	for errno, calls := range refusals[habitat] {
		for _, call := range calls {
			program = append(program, unless(unix.BPF_JEQ, call, 1), fail(errno))
		}
	}
	if habitat == "docker" {
		program = append(program, unless(unix.BPF_JEQ, unix.SYS_CLONE, 3), load(firstArgumentOffset),
			unless(unix.BPF_JSET, anyNamespace, 1), fail(unix.EPERM))
	}
	return append(program, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
}

func main() {
	if len(os.Args) < 3 || refusals[os.Args[1]] == nil {
		log.Fatal("usage: habitat docker|ubuntu PROGRAM [ARGUMENT...]")
	}
	runtime.LockOSThread() // The filter is this thread's, until exec.
	filter := filterOf(os.Args[1])
	header := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	program, err := exec.LookPath(os.Args[2])
	if err = cmp.Or(err, unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		log.Fatal(err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0,
		uintptr(unsafe.Pointer(&header))); errno != 0 {
		log.Fatal(errno)
	}
	log.Fatal(unix.Exec(program, os.Args[2:], os.Environ()))
}
