//go:build linux && (amd64 || arm64)

package sandbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// caller is a sandboxed thread that waits in a system call.
type caller uint32

// fileName is how a system call names a file: by a descriptor, or by the address of a path that starts from one.
type fileName struct {
	fd           int32
	isDescriptor bool
	path, flags  uint64
}

func descriptor(fd uint64) fileName { return fileName{fd: int32(fd), isDescriptor: true} }

func pathAt(fd, path, flags uint64) fileName {
	return fileName{fd: int32(fd), path: path, flags: flags}
}

func plainPath(path, flags uint64) fileName {
	return fileName{fd: unix.AT_FDCWD, path: path, flags: flags}
}

func pathOrDescriptor(fd, path, flags uint64) fileName {
	if path == 0 {
		return descriptor(fd)
	}
	return pathAt(fd, path, flags)
}

// ownDescriptor matches the paths that mean something else in this process. glibc's lchmod uses the first kind.
var ownDescriptor = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^/(?:proc/(?:self|thread-self)|dev)/(fd/\d+)(?:/+(.*))?$`)
})

// open returns an O_PATH descriptor of the file that the caller means.
func (c caller) open(file fileName) (fd int, err error) {
	if file.isDescriptor {
		return c.openStart(fmt.Sprint("fd/", file.fd))
	}
	path, err := c.readPath(file.path)
	if err != nil {
		return -1, err
	}
	return c.openPath(file, path)
}

// openParent opens the directory that holds the file, and returns the file's name in it.
func (c caller) openParent(file fileName) (fd int, name string, err error) {
	path, err := c.readPath(file.path)
	if err != nil {
		return -1, "", err
	}
	dir, _ := filepath.Split(strings.TrimRight(path, "/"))
	name = path[len(dir):]
	if strings.HasPrefix(name, "/") {
		return -1, "", unix.EBUSY // It is the root, which no descriptor would bound.
	}
	fd, err = c.openPath(file, dir+".")
	return fd, name, err
}

// openPath takes the path that was read from the file's address.
func (c caller) openPath(file fileName, path string) (fd int, err error) {
	start := fmt.Sprint("fd/", file.fd)
	if path == "" && file.flags&unix.AT_EMPTY_PATH == 0 {
		return -1, unix.ENOENT
	}
	switch own := ownDescriptor().FindStringSubmatch(path); {
	case own != nil:
		start, path = own[1], own[2]
	case file.fd == unix.AT_FDCWD, path != "" && path[0] == '/':
		start = "cwd"
	}
	dir, err := c.openStart(start)
	if err != nil || path == "" {
		return dir, err
	}
	defer unix.Close(dir)
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if file.flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		how.Flags |= unix.O_NOFOLLOW
	}
	return unix.Openat2(dir, path, &how)
}

// openStart opens the caller's working directory or one of its descriptors.
func (c caller) openStart(entry string) (fd int, err error) {
	if fd, err = c.openEntry(entry, unix.O_PATH); errors.Is(err, unix.ENOENT) {
		err = unix.EBADF
	}
	return fd, err
}

func (c caller) openEntry(entry string, flags int) (fd int, err error) {
	return unix.Open(process.ProcPath(int(c), entry), flags|unix.O_CLOEXEC, 0)
}

// read returns up to size bytes of the caller's memory. Unlike process_vm_readv, this goes by file permissions, so it
// works for another user without CAP_SYS_PTRACE, which containers withhold.
func (c caller) read(address uint64, size int) ([]byte, error) {
	data := make([]byte, size)
	memory, err := c.openEntry("mem", unix.O_RDONLY)
	if err != nil { // The file of an undumpable process is root's.
		local := unix.Iovec{Base: &data[0], Len: uint64(size)}
		n, err := unix.ProcessVMReadv(int(c), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
		return data[:max(n, 0)], err
	}
	defer unix.Close(memory)
	n, err := unix.Pread(memory, data, int64(address))
	if err != nil {
		return nil, unix.EFAULT
	}
	return data[:n], nil
}

func (c caller) write(address uint64, data []byte) error {
	memory, err := c.openEntry("mem", unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer unix.Close(memory)
	if n, _ := unix.Pwrite(memory, data, int64(address)); n < len(data) {
		return unix.EFAULT
	}
	return nil
}

// getFD returns a copy of one of the caller's descriptors.
func (c caller) getFD(kernel spec.Kernel, fd uint64) (int, error) {
	if !kernel.CanGetFD {
		return -1, unix.EACCES
	}
	process, err := unix.PidfdOpen(process.OfThread(int(c)), 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(process)
	return unix.PidfdGetfd(process, int(int32(fd)), 0)
}

func (c caller) readPath(address uint64) (string, error) {
	data, err := c.read(address, unix.PathMax)
	path, _, ended := bytes.Cut(data, []byte{0})
	if err == nil && !ended {
		err = unix.ENAMETOOLONG
	}
	return string(path), err
}

// readTimes reads two times. Each is its seconds, then a fraction if the unit is finer.
func (c caller) readTimes(address uint64, unit time.Duration) ([]unix.Timespec, error) {
	if unit == time.Second {
		var seconds [2]int64
		err := c.readValue(address, &seconds)
		return []unix.Timespec{{Sec: seconds[0]}, {Sec: seconds[1]}}, err
	}
	times := make([]unix.Timespec, 2)
	err := c.readValue(address, times)
	for i := range times {
		times[i].Nsec *= int64(unit)
	}
	return times, err
}

func (c caller) readValue(address uint64, value any) error {
	data, err := c.read(address, binary.Size(value))
	if err == nil {
		_, err = binary.Decode(data, binary.NativeEndian, value)
	}
	return err
}
