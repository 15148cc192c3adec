package policy

import (
	"os"

	"golang.org/x/sys/unix"
)

// takeSlot claims one of n slots among all plugins that share the directory, or returns nil if none is free. A slot is a
// read lock on one byte of the directory itself: that needs no write permission, leaves no file, and ends with its holder.
func takeSlot(dir string, n int) (leave func(), err error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for slot := int64(0); slot < int64(n) && err == nil; slot++ {
		var claimed bool
		if claimed, err = claim(file.Fd(), slot); claimed {
			return func() { _ = file.Close() }, nil
		}
	}
	_ = file.Close()
	return nil, err
}

// claim keeps its lock only if nobody else has one on the slot.
func claim(fd uintptr, slot int64) (bool, error) {
	if err := unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: slot, Len: 1}); err != nil {
		return false, err
	}
	rival := unix.Flock_t{Type: unix.F_WRLCK, Start: slot, Len: 1}
	if err := unix.FcntlFlock(fd, unix.F_OFD_GETLK, &rival); err != nil || rival.Type == unix.F_UNLCK {
		return err == nil, err
	}
	return false, unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Start: slot, Len: 1})
}
