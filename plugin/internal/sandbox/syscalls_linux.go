//go:build linux && (amd64 || arm64)

package sandbox

import (
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	allow = unix.SECCOMP_RET_ALLOW
	deny  = unix.SECCOMP_RET_ERRNO | uint32(unix.EACCES)
	// absent makes programs fall back to an older call, which the filter can judge.
	absent = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	// ask hands the decision to GuardSignals.
	ask = unix.SECCOMP_RET_USER_NOTIF

	socketTypeMask = 0xf
	fioSetOwn      = 0x8901
	sysOpenAMD64   = 2
)

// syscallRules lists what Landlock at the spec's ABI leaves open. The first rule that matches decides.
func syscallRules(spec Spec) []rule {
	return slices.Concat(
		// io_uring does its work out of seccomp's sight.
		always(absent, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER),
		// Keyrings and System V IPC reach other processes' data without a path.
		always(deny, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_SHMAT, unix.SYS_SHMCTL,
			unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL),
		// Lowering another process's limits is a way to kill it.
		[]rule{when(unix.SYS_PRLIMIT64, allow, is(0, 0)), when(unix.SYS_PRLIMIT64, deny)},
		socketRules(spec),
		truncateRules(spec),
		signalRules(spec),
	)
}

func socketRules(spec Spec) []rule {
	var rules []rule
	if spec.HasUnixSockets() {
		rules = append(rules, when(unix.SYS_SOCKET, allow, is(0, unix.AF_UNIX)))
	} else {
		// One end of a datagram pair can be pointed at any path.
		rules = append(rules,
			when(unix.SYS_SOCKETPAIR, allow, masked(1, socketTypeMask, unix.SOCK_STREAM)),
			when(unix.SYS_SOCKETPAIR, allow, masked(1, socketTypeMask, unix.SOCK_SEQPACKET)),
			when(unix.SYS_SOCKETPAIR, deny))
	}
	// Listing the network interfaces sends nothing.
	rules = append(rules, when(unix.SYS_SOCKET, allow, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)))
	for _, family := range []uint32{unix.AF_INET, unix.AF_INET6} {
		switch spec.Network {
		case NetworkAll:
			rules = append(rules, when(unix.SYS_SOCKET, allow, is(0, family)))
		case NetworkPorts:
			// Landlock's port rules cover plain TCP: not MPTCP, SCTP or UDP.
			for _, protocol := range []uint32{0, unix.IPPROTO_TCP} {
				rules = append(rules, when(unix.SYS_SOCKET, allow, is(0, family), masked(1, socketTypeMask, unix.SOCK_STREAM), is(2, protocol)))
			}
		case NetworkNone:
		}
	}
	rules = append(rules, when(unix.SYS_SOCKET, deny))
	if spec.Network == NetworkPorts {
		// Fast Open connects without connect, and listen binds without bind.
		rules = append(rules,
			when(unix.SYS_SENDTO, deny, has(3, unix.MSG_FASTOPEN)),
			when(unix.SYS_SENDMSG, deny, has(2, unix.MSG_FASTOPEN)),
			when(unix.SYS_SENDMMSG, deny, has(3, unix.MSG_FASTOPEN)),
			when(unix.SYS_LISTEN, deny))
	}
	return rules
}

// truncateRules close the ways to empty a file without opening it for writing.
func truncateRules(spec Spec) []rule {
	if spec.ABI >= abiTruncate {
		return nil
	}
	rules := []rule{when(unix.SYS_TRUNCATE, deny), when(unix.SYS_OPENAT2, absent)}
	for _, mode := range []uint32{unix.O_RDONLY, unix.O_ACCMODE} {
		rules = append(rules, when(unix.SYS_OPENAT, deny, masked(2, unix.O_ACCMODE|unix.O_TRUNC, mode|unix.O_TRUNC)))
		if runtime.GOARCH == "amd64" {
			rules = append(rules, when(sysOpenAMD64, deny, masked(1, unix.O_ACCMODE|unix.O_TRUNC, mode|unix.O_TRUNC)))
		}
	}
	return rules
}

// signalRules stand in for Landlock's signal scope.
func signalRules(spec Spec) []rule {
	if spec.ABI >= abiScopes {
		return nil
	}
	return slices.Concat(
		always(ask, unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO),
		always(absent, unix.SYS_PIDFD_OPEN, unix.SYS_PIDFD_SEND_SIGNAL),
		// The owner of a descriptor is sent SIGIO.
		[]rule{
			when(unix.SYS_FCNTL, ask, is(1, unix.F_SETOWN)),
			when(unix.SYS_FCNTL, deny, is(1, unix.F_SETOWN_EX)),
			when(unix.SYS_IOCTL, deny, is(1, fioSetOwn)),
			when(unix.SYS_IOCTL, deny, is(1, unix.SIOCSPGRP)),
		},
	)
}
