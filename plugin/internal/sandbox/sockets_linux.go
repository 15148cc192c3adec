//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
)

// listenIfUnix lets a command under a list of ports listen on a Unix socket. On a TCP socket, listen would bind a port.
func listenIfUnix(c caller, kernel Kernel, a arguments) error {
	socket, err := c.borrow(kernel, a[0])
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	if domain, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil || domain != unix.AF_UNIX {
		return cmp.Or(err, error(unix.EACCES))
	}
	return unix.Listen(socket, int(int32(a[1])))
}

// judgeConnect returns a function that connects the caller's socket, unless that would reach another program's Unix
// socket. seccomp cannot see a socket's family, so every connect comes here.
func (in Inside) judgeConnect(c caller, a arguments) (connect func() error, err error) {
	const familyBytes, maxAddressBytes = 2, 128
	size := int(int32(a[2]))
	if size < familyBytes || size > maxAddressBytes {
		return nil, unix.EINVAL
	}
	address, err := c.read(a[1], size)
	if err != nil || len(address) < size {
		return nil, unix.EFAULT
	}
	socket, err := c.borrow(Kernel{Borrows: true}, a[0])
	if err != nil {
		return nil, err
	}
	name, _, _ := bytes.Cut(address[familyBytes:], []byte{0})
	isUnix := binary.NativeEndian.Uint16(address) == unix.AF_UNIX
	// An abstract name has no path, and belongs to the network namespace.
	if !isUnix || len(name) == 0 && in.OwnNetwork {
		return func() error {
			defer unix.Close(socket)
			if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(socket), uintptr(unsafe.Pointer(&address[0])), uintptr(size)); errno != 0 {
				return errno
			}
			return nil
		}, nil
	}
	file, err := in.openOwnSocket(c, string(name))
	if err != nil {
		_ = unix.Close(socket)
		return nil, err
	}
	return func() error {
		defer unix.Close(socket)
		defer unix.Close(file)
		return unix.Connect(socket, &unix.SockaddrUnix{Name: paths.OfDescriptor(file)})
	}, nil
}

// openOwnSocket takes a socket for the run's own if it was made during the run, in a place where the run may write.
func (in Inside) openOwnSocket(c caller, path string) (fd int, err error) {
	if path == "" {
		return -1, unix.EACCES
	}
	if fd, err = c.openPath(plainPath(0, 0), path); err != nil {
		return -1, err
	}
	var stat unix.Statx_t
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &stat)
	if err != nil || !isOnWritableMount(fd) || time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).Before(in.Started) {
		_ = unix.Close(fd)
		return -1, unix.EACCES
	}
	return fd, nil
}
