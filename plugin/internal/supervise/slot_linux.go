package supervise

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A slot is a read lock on one byte of the directory itself: that needs no write permission, leaves no file, is seen by
// all plugins that share the directory, and ends with its holder.
const canLock = true

// lockAny takes a byte that no other run has, without counting. It returns nil if the directory cannot be locked.
func lockAny(dir string) *os.File {
	file, _ := lock(dir)
	return file
}

// lockWithin takes a byte if fewer than limit are taken, and otherwise returns nil.
func lockWithin(dir string, limit int) (*os.File, error) {
	file, err := lock(dir)
	if err != nil {
		return nil, err
	}
	// Counting after locking makes two rivals see each other.
	others, err := countOthers(file, 0, math.MaxInt64)
	if err == nil && others < limit {
		return file, nil
	}
	_ = file.Close()
	return nil, err
}

func lock(dir string) (*os.File, error) {
	file, err := open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK,
		&unix.Flock_t{Type: unix.F_RDLCK, Start: rand.Int64N(1 << 62), Len: 1}); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// open is os.Open without the system calls in which that finds out that a directory cannot be polled.
func open(dir string) (*os.File, error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), dir), nil
}

// countOthers counts the locks from start up to end. The kernel names any one of them, which splits the range in two.
func countOthers(file *os.File, start, end int64) (int, error) {
	if start >= end {
		return 0, nil
	}
	found := unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: end - start}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &found); err != nil || found.Type == unix.F_UNLCK {
		return 0, err
	}
	below, err := countOthers(file, start, found.Start)
	if err != nil || found.Len == 0 { // A length of 0 reaches to the end.
		return below + 1, err
	}
	above, err := countOthers(file, found.Start+found.Len, end)
	return below + 1 + above, err
}

// turnMu keeps two runs of this process from seeing each other's locks, and both giving way.
var turnMu sync.Mutex

// lockAll takes all the named locks or none. Each is two bytes of the root directory, which all users and hosts share.
// A directory takes only read locks, so one byte stands for the exclusive holder and the other for the shared ones.
func lockAll(locks map[string]bool) (*Turn, error) {
	turnMu.Lock()
	defer turnMu.Unlock()
	root, err := open("/")
	if err != nil {
		return nil, err
	}
	for name, isExclusive := range locks {
		sum := sha256.Sum256([]byte(name))
		first := int64(binary.BigEndian.Uint64(sum[:])>>3) * 2
		own, rivalsEnd := first+1, first+1
		if isExclusive {
			own, rivalsEnd = first, first+2
		}
		rival := unix.Flock_t{Type: unix.F_WRLCK, Start: first, Len: rivalsEnd - first}
		err := cmp.Or(unix.FcntlFlock(root.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: own, Len: 1}),
			unix.FcntlFlock(root.Fd(), unix.F_OFD_GETLK, &rival))
		if err != nil || rival.Type != unix.F_UNLCK {
			_ = root.Close()
			return nil, err
		}
	}
	return &Turn{Lock: root, release: func() { _ = root.Close() }}, nil
}
