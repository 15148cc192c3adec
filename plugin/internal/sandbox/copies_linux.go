//go:build linux && (amd64 || arm64)

package sandbox

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
)

// Docker's filter refuses pidfd_getfd, so the guard of a basic sandbox cannot take a descriptor from the command. It
// creates the command's sockets and inotify instances itself instead, and keeps a copy of each. What it judges, it then
// does on its copy, where the command cannot swap the descriptor or the address in between.

// maxCopies bounds the sockets that a run has at once, and that neither listen nor are connected.
const maxCopies = 4096

type copyKind int

const (
	tcpSocket copyKind = iota
	unixSocket
	// querySocket is what the command gets for UDP: one end of a pair that leads to the run's resolver.
	querySocket
	inotifyInstance
)

// copied is the guard's copy of a descriptor of the command's.
type copied struct {
	kind copyKind
	id   fileID
	fd   int
	// family is the one that the command asked for.
	family int
	// peer is the address that a querySocket was last pointed at.
	peer netip.AddrPort
	// marker is the file by whose watch an inotifyInstance is known, since all instances share one inode.
	marker int
}

// fileID is the inode of a socket, or of an inotify instance's marker.
type fileID struct {
	inode     uint64
	isInotify bool
}

// copies is guarded by the guard's mutex.
type copies struct {
	byID map[fileID]*copied
	// pruneAt is the number of copies at which the guard next looks for those that the command has closed.
	pruneAt int
}

func inodeOf(fd int) uint64 {
	var stat unix.Stat_t
	_ = unix.Fstat(fd, &stat) // It is open.
	return stat.Ino
}

// idOf returns the zero value for a descriptor that is neither a socket nor an inotify instance.
func idOf(pid int, fd string) (id fileID, err error) {
	target, err := os.Readlink(process.ProcPath(pid, "fd/"+fd))
	if inode, isSocket := strings.CutPrefix(target, "socket:["); isSocket {
		id.inode, err = strconv.ParseUint(strings.TrimSuffix(inode, "]"), 10, 64)
	} else if target == "anon_inode:inotify" {
		info, _ := os.ReadFile(process.ProcPath(pid, "fdinfo/"+fd))
		_, marker, _ := strings.Cut(string(info), "inotify wd:1 ino:")
		_, err = fmt.Sscanf(marker, "%x", &id.inode)
		id.isInotify = true
	}
	return id, err
}

// of returns nil for a descriptor of which the guard has no copy.
func (k *copies) of(c caller, fd uint64) *copied {
	id, _ := idOf(int(c), strconv.Itoa(int(int32(fd)))) // One that is not open has no copy.
	return k.byID[id]
}

// give puts a new descriptor into the caller, and returns its number there. It takes over the descriptor.
func (k *copies) give(l listener, q question, own *copied, flags uint64) (int, error) {
	const fewCopies = 64
	if len(k.byID) >= k.pruneAt {
		k.prune()
		k.pruneAt = min(2*len(k.byID)+fewCopies, maxCopies)
	}
	k.byID[own.id] = own
	number, err := -1, error(unix.EMFILE)
	if len(k.byID) <= maxCopies {
		number, err = l.add(addition{id: q.id, source: uint32(own.fd), access: uint32(flags & unix.O_CLOEXEC)})
	}
	if err != nil {
		k.drop(own)
	}
	return number, err
}

func (k *copies) drop(own *copied) {
	if k.byID[own.id] != own {
		return
	}
	delete(k.byID, own.id)
	_ = unix.Close(own.fd)
	if own.kind == inotifyInstance {
		_ = unix.Close(own.marker)
	}
}

// prune drops the copies of what the command has closed. It looks twice, because a process can pass a descriptor to a
// new child during one look.
func (k *copies) prune() {
	closed := maps.Clone(k.byID)
	for look := 0; look < 2 && len(closed) > 0; look++ {
		for _, p := range process.WithDescendants(os.Getpid(), process.OwnChildren()) {
			entries, _ := os.ReadDir(process.ProcPath(p.PID, "fd")) // It has ended, or is a helper.
			for _, entry := range entries {
				id, _ := idOf(p.PID, entry.Name())
				delete(closed, id)
			}
		}
	}
	for _, own := range closed {
		k.drop(own)
	}
}

// newInotify answers inotify_init1. A user may have only so many instances, so it first drops those that are closed.
func (k *copies) newInotify(l listener, q question, flags uint64) (_ int, err error) {
	k.prune()
	own := &copied{kind: inotifyInstance}
	if own.fd, err = unix.InotifyInit1(int(flags) | unix.IN_CLOEXEC); err != nil {
		return -1, err
	}
	if own.marker, err = unix.MemfdCreate("inotify marker", unix.MFD_CLOEXEC); err == nil {
		_, err = unix.InotifyAddWatch(own.fd, paths.OfDescriptor(own.marker), unix.IN_MOVE_SELF)
	}
	if err != nil {
		_, _ = unix.Close(own.fd), unix.Close(own.marker)
		return -1, err
	}
	own.id = fileID{inodeOf(own.marker), true}
	return k.give(l, q, own, flags)
}
