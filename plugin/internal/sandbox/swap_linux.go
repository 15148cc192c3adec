//go:build linux && (amd64 || arm64)

package sandbox

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// A TCP connect to another machine gets a socket from outside, which takes the place of the caller's own.

func stateOf(socket int) uint8 {
	info, _ := unix.GetsockoptTCPInfo(socket, unix.IPPROTO_TCP, unix.TCP_INFO)
	return cmp.Or(info, &unix.TCPInfo{}).State
}

// connectTCP looks at the caller on the guard's thread, which alone may. It returns the part that may block.
func (in inside) connectTCP(l listener, q question, own int, address []byte) (perform func() error) {
	to, isIPv6 := parseAddress(address)
	switch state := stateOf(own); {
	case isForeign(own):
		return func() error { return connectAgain(own, state) }
	case !to.IsValid() || to == spec.ResolverAddress || state != unix.BPF_TCP_CLOSE:
		return func() error { return connectRaw(own, address) }
	}
	place := caller(q.thread).placeOf(in.Kernel, int(int32(q.args[0])), own)
	return func() error {
		defer place.close()
		request := process.ConnectRequest{To: to, IsIPv6: isIPv6}
		socket, errno := in.Connect(request)
		if errno != 0 {
			return errno
		}
		if socket < 0 {
			err := connectRaw(own, address)
			request.FoundNobody = stateOf(own) == unix.BPF_TCP_CLOSE
			if request.FoundNobody {
				_, _ = in.Connect(request)
			}
			return err
		}
		defer unix.Close(socket)
		copyOptions(own, socket)
		if err := place.fill(l, q, socket); err != nil {
			return err
		}
		return l.awaitConnection(q, socket, place.flags&unix.O_NONBLOCK != 0)
	}
}

// connectAgain answers as the kernel does a program that asks how its connect is getting on. It never connects anew.
func connectAgain(socket int, state uint8) error {
	switch state {
	case unix.BPF_TCP_SYN_SENT:
		return unix.EALREADY
	case unix.BPF_TCP_CLOSE:
		pending, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ERROR)
		return cmp.Or(unix.Errno(pending), unix.ECONNABORTED)
	default:
		return unix.EISCONN
	}
}

// awaitConnection waits as a blocking connect does, for as long as the caller does.
func (l listener) awaitConnection(q question, socket int, isNonBlocking bool) error {
	timeout, _ := unix.GetsockoptTimeval(socket, unix.SOL_SOCKET, unix.SO_SNDTIMEO)
	limitMs := cmp.Or(timeout, &unix.Timeval{}).Nano() / 1e6
	for waitedMs := int64(0); stateOf(socket) == unix.BPF_TCP_SYN_SENT; waitedMs += pollStepMs {
		switch {
		case isNonBlocking, limitMs > 0 && waitedMs >= limitMs:
			return unix.EINPROGRESS
		case l.hasSignal(q):
			return unix.EINTR
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(socket), Events: unix.POLLOUT}}, pollStepMs)
	}
	if stateOf(socket) == unix.BPF_TCP_CLOSE {
		return connectAgain(socket, unix.BPF_TCP_CLOSE)
	}
	return nil
}

// hasSignal reports whether the caller has died, or has a signal to handle. It cannot, while it waits for the guard.
func (l listener) hasSignal(q question) bool {
	status, err := os.ReadFile(process.ProcPath(int(q.thread), "status"))
	mask := func(label string) uint64 {
		_, rest, _ := strings.Cut(string(status), "\n"+label+":\t")
		bits, _ := strconv.ParseUint(rest[:min(len(rest), 16)], 16, 64)
		return bits
	}
	const routine = 1<<(unix.SIGCHLD-1) | 1<<(unix.SIGURG-1) | 1<<(unix.SIGWINCH-1)
	return err != nil || (mask("SigPnd")|mask("ShdPnd"))&^mask("SigBlk")&^routine != 0
}

func copyOptions(from, to int) {
	for _, option := range [][2]int{
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE}, {unix.SOL_SOCKET, unix.SO_OOBINLINE}, {unix.SOL_SOCKET, unix.SO_LINGER},
		{unix.SOL_SOCKET, unix.SO_RCVTIMEO}, {unix.SOL_SOCKET, unix.SO_SNDTIMEO}, {unix.IPPROTO_TCP, unix.TCP_NODELAY},
		{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE}, {unix.IPPROTO_TCP, unix.TCP_KEEPINTVL}, {unix.IPPROTO_TCP, unix.TCP_KEEPCNT},
		{unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT}, {unix.IPPROTO_IP, unix.IP_TOS},
	} {
		var value [16]byte
		size := uint32(len(value))
		level, name := uintptr(option[0]), uintptr(option[1])
		if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(from), level, name, uintptr(unsafe.Pointer(&value)),
			uintptr(unsafe.Pointer(&size)), 0); errno == 0 {
			_ = unix.SetsockoptString(to, option[0], option[1], string(value[:size]))
		}
	}
}

// pollStepMs is how often a wait for a connection looks whether it is still wanted.
const pollStepMs = 100
