//go:build linux && (amd64 || arm64)

package sandbox

import (
	"maps"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const (
	allow = unix.SECCOMP_RET_ALLOW
	deny  = unix.SECCOMP_RET_ERRNO | uint32(unix.EACCES)
	// absent makes programs fall back to an older call, which the filter can judge.
	absent = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	// unsupported is what programs expect of a file system without extended attributes.
	unsupported = unix.SECCOMP_RET_ERRNO | uint32(unix.EOPNOTSUPP)
	// ignored succeeds and does nothing.
	ignored = unix.SECCOMP_RET_ERRNO
	// ask hands the decision to a guard.
	ask = unix.SECCOMP_RET_USER_NOTIF

	socketTypeMask   = 0xf
	fioSetOwn        = 0x8901
	fsSetXattr       = 0x401c5820
	ioprioProcess    = 1
	sysOpenAMD64     = 2
	inotifyInitAMD64 = 253
)

// basicRules lists what Landlock at the spec's ABI leaves open. The first rule that matches decides.
func basicRules(sandbox spec.Sandbox) []rule {
	return slices.Concat(
		commonRules(),
		// System V IPC and message queues reach other processes' data without a path, and outlive the run.
		// Told that a key is denied, Postgres would try the next one for ever.
		always(absent, unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV,
			unix.SYS_MSGCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL, unix.SYS_MQ_OPEN,
			unix.SYS_MQ_UNLINK),
		metadataRules(),
		inspectionRules(),
		resourceRules(),
		// The guard cannot read the calls of a process that has made itself undumpable.
		[]rule{when(unix.SYS_PRCTL, ignored, is(0, unix.PR_SET_DUMPABLE), is(1, 0))},
		sharedNetworkRules(sandbox.Network),
		socketRules(sandbox.Kernel),
		truncateRules(sandbox),
		signalRules(sandbox),
	)
}

// namespaceRules lists what the namespaces leave open, and what GuardInside mends.
func namespaceRules(kernel spec.Kernel, hasConnectProxy bool) []rule {
	rules := slices.Concat(commonRules(), always(ask, slices.Sorted(maps.Keys(moveCalls))...),
		[]rule{when(unix.SYS_UTIMENSAT, ask, is(2, 0))}, socketRules(kernel))
	if kernel.GuardsConnect() || hasConnectProxy {
		rules = append(rules, when(unix.SYS_CONNECT, ask))
	}
	if hasConnectProxy { // The command holds sockets of the machine's network, and could use one again.
		rules = append(rules, sideDoorRules()...)
	}
	return rules
}

// sideDoorRules cover Fast Open, which connects without connect, source routes, which send to a host other than the one
// that was judged, and listen, which binds without bind.
func sideDoorRules() []rule {
	rules := []rule{
		when(unix.SYS_SENDTO, deny, has(3, unix.MSG_FASTOPEN)),
		when(unix.SYS_SENDMSG, deny, has(2, unix.MSG_FASTOPEN)),
		when(unix.SYS_SENDMMSG, deny, has(3, unix.MSG_FASTOPEN)),
		when(unix.SYS_SETSOCKOPT, unsupported, is(1, unix.IPPROTO_TCP), is(2, unix.TCP_FASTOPEN_CONNECT)),
		when(unix.SYS_SETSOCKOPT, deny, is(1, unix.IPPROTO_IP), is(2, unix.IP_OPTIONS)),
		when(unix.SYS_LISTEN, ask),
	}
	for _, option := range []uint32{unix.IPV6_RTHDR, unix.IPV6_2292PKTOPTIONS} {
		rules = append(rules, when(unix.SYS_SETSOCKOPT, deny, is(1, unix.IPPROTO_IPV6), is(2, option)))
	}
	return rules
}

// sharedNetworkRules leave a basic sandbox's sockets to its guard, unless it may use all of the machine's network.
func sharedNetworkRules(network spec.Network) []rule {
	if network == spec.NetworkAll {
		return nil
	}
	return slices.Concat(sideDoorRules(), []rule{
		when(unix.SYS_SOCKET, ask, is(0, unix.AF_INET)),
		when(unix.SYS_SOCKET, ask, is(0, unix.AF_INET6)),
		when(unix.SYS_SOCKET, ask, is(0, unix.AF_UNIX), masked(1, socketTypeMask, unix.SOCK_STREAM)),
		when(unix.SYS_SOCKET, ask, is(0, unix.AF_UNIX), masked(1, socketTypeMask, unix.SOCK_SEQPACKET)),
		// With this option, the command could share the port of another server of its user's.
		when(unix.SYS_SETSOCKOPT, ignored, is(1, unix.SOL_SOCKET), is(2, unix.SO_REUSEPORT)),
		when(unix.SYS_SETSOCKOPT, ask, is(1, unix.IPPROTO_IP)),
		when(unix.SYS_SETSOCKOPT, ask, is(1, unix.IPPROTO_IPV6)),
		when(unix.SYS_SETSOCKOPT, allow),
		// Without an address, these are the send and recv of every connection.
		when(unix.SYS_SENDTO, allow, is(5, 0)),
		when(unix.SYS_RECVFROM, allow, is(4, 0)),
	}, always(ask, unix.SYS_BIND, unix.SYS_CONNECT), always(ask, imitatedCalls...))
}

func commonRules() []rule {
	return slices.Concat(
		// io_uring does its work out of seccomp's sight.
		always(absent, unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER),
		// Keyrings hold other processes' data, and fanotify can watch a whole file system.
		always(deny, unix.SYS_KEYCTL, unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_FANOTIFY_INIT),
		// A guard goes by a file's path, and a detached mount would give the file another.
		always(absent, unix.SYS_OPEN_TREE, unix.SYS_OPEN_TREE_ATTR, unix.SYS_FSMOUNT),
	)
}

// inspectionRules cover the ways to learn about a file without opening it.
func inspectionRules() []rule {
	inotifyCalls := []uint32{unix.SYS_INOTIFY_INIT1, unix.SYS_INOTIFY_ADD_WATCH}
	if runtime.GOARCH == "amd64" {
		inotifyCalls = append(inotifyCalls, inotifyInitAMD64)
	}
	return slices.Concat(always(ask, inotifyCalls...),
		always(ask, unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR),
		always(absent, unix.SYS_GETXATTRAT, unix.SYS_LISTXATTRAT, unix.SYS_FILE_GETATTR))
}

// metadataRules keep a file's attributes as safe as its content.
func metadataRules() []rule {
	return slices.Concat(
		always(ask, slices.Sorted(maps.Keys(metadataCalls))...),
		// An access list is an extended attribute, and setting one sets the mode.
		always(unsupported, unix.SYS_SETXATTR, unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT,
			unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT, unix.SYS_FILE_SETATTR),
		[]rule{
			when(unix.SYS_IOCTL, unsupported, is(1, unix.FS_IOC_SETFLAGS)),
			when(unix.SYS_IOCTL, unsupported, is(1, fsSetXattr)),
		},
	)
}

// resourceRules keep a command from starving other processes by their limits or priority. The id 0 is the caller's own.
func resourceRules() (rules []rule) {
	for _, call := range []uint32{unix.SYS_PRLIMIT64, unix.SYS_SCHED_SETAFFINITY, unix.SYS_SCHED_SETSCHEDULER, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETATTR} {
		rules = append(rules, when(call, allow, is(0, 0)), when(call, ask))
	}
	for call, oneProcess := range map[uint32]uint32{unix.SYS_SETPRIORITY: unix.PRIO_PROCESS, unix.SYS_IOPRIO_SET: ioprioProcess} {
		rules = append(rules, when(call, allow, is(0, oneProcess), is(1, 0)), when(call, ask, is(0, oneProcess)),
			when(call, deny))
	}
	return rules
}

func socketRules(kernel spec.Kernel) []rule {
	var rules []rule
	if kernel.ABI >= spec.ABIUnixSockets {
		rules = append(rules, when(unix.SYS_SOCKET, allow, is(0, unix.AF_UNIX)))
	} else {
		// One end of a datagram pair can be pointed at any path.
		rules = append(rules,
			when(unix.SYS_SOCKETPAIR, allow, masked(1, socketTypeMask, unix.SOCK_STREAM)),
			when(unix.SYS_SOCKETPAIR, allow, masked(1, socketTypeMask, unix.SOCK_SEQPACKET)),
			when(unix.SYS_SOCKETPAIR, deny))
	}
	if kernel.GuardsConnect() {
		// A datagram socket needs no connect.
		for _, kind := range []uint32{unix.SOCK_STREAM, unix.SOCK_SEQPACKET} {
			rules = append(rules, when(unix.SYS_SOCKET, allow, is(0, unix.AF_UNIX), masked(1, socketTypeMask, kind)))
		}
	}
	// Listing the network interfaces sends nothing.
	rules = append(rules, when(unix.SYS_SOCKET, allow, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)))
	return append(rules, when(unix.SYS_SOCKET, allow, is(0, unix.AF_INET)),
		when(unix.SYS_SOCKET, allow, is(0, unix.AF_INET6)), when(unix.SYS_SOCKET, deny))
}

// truncateRules close the ways to empty a file without opening it for writing.
func truncateRules(sandbox spec.Sandbox) []rule {
	if sandbox.ABI >= spec.ABITruncate {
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
func signalRules(sandbox spec.Sandbox) []rule {
	if sandbox.ABI >= spec.ABIScopes {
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
