//go:build linux && (amd64 || arm64)

package sandbox

import (
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// change is a call that sets a file's mode, owner or times. Landlock allows those anywhere, which would let a command
// disable a plugin or the policy, or open up a private key.
type change struct {
	file fileName
	edit
}

type edit struct {
	// apply acts on the file that a link of /proc leads to.
	apply func(c caller, link string) error
	// isTouch is true when it only sets the times to now, as a write would.
	isTouch bool
}

var metadataCalls = func() map[uint32]func(arguments) change {
	calls := map[uint32]func(arguments) change{
		unix.SYS_FCHMOD:    func(a arguments) change { return change{descriptor(a[0]), setMode(a[1])} },
		unix.SYS_FCHMODAT:  func(a arguments) change { return change{pathAt(a[0], a[1], 0), setMode(a[2])} },
		unix.SYS_FCHMODAT2: func(a arguments) change { return change{pathAt(a[0], a[1], a[3]), setMode(a[2])} },
		unix.SYS_FCHOWN:    func(a arguments) change { return change{descriptor(a[0]), setOwner(a[1], a[2])} },
		unix.SYS_FCHOWNAT:  func(a arguments) change { return change{pathAt(a[0], a[1], a[4]), setOwner(a[2], a[3])} },
		unix.SYS_UTIMENSAT: func(a arguments) change {
			return change{pathOrDescriptor(a[0], a[1], a[3]), setTimes(a[2], time.Nanosecond)}
		},
	}
	if runtime.GOARCH == "amd64" {
		maps.Copy(calls, olderCallsAMD64)
	}
	return calls
}()

const chmodAMD64, chownAMD64, lchownAMD64, utimeAMD64, utimesAMD64, futimesatAMD64 = 90, 92, 94, 132, 235, 261

var olderCallsAMD64 = map[uint32]func(arguments) change{
	chmodAMD64: func(a arguments) change { return change{plainPath(a[0], 0), setMode(a[1])} },
	chownAMD64: func(a arguments) change { return change{plainPath(a[0], 0), setOwner(a[1], a[2])} },
	lchownAMD64: func(a arguments) change {
		return change{plainPath(a[0], unix.AT_SYMLINK_NOFOLLOW), setOwner(a[1], a[2])}
	},
	utimeAMD64:  func(a arguments) change { return change{plainPath(a[0], 0), setTimes(a[1], time.Second)} },
	utimesAMD64: func(a arguments) change { return change{plainPath(a[0], 0), setTimes(a[1], time.Microsecond)} },
	futimesatAMD64: func(a arguments) change {
		return change{pathOrDescriptor(a[0], a[1], 0), setTimes(a[2], time.Microsecond)}
	},
}

// perform makes the change for the caller, if the file is one that it may write.
func (ch change) perform(c caller, writable []string) error {
	fd, err := c.open(ch.file)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	link := paths.OfDescriptor(fd)
	name, err := os.Readlink(link)
	if err != nil {
		return err
	}
	hasNoPath := strings.HasPrefix(name, "pipe:") || strings.HasPrefix(name, "socket:") ||
		strings.HasPrefix(name, "/memfd:")
	// Scripts touch their log file, which may be /dev/null.
	isTouchedDevice := ch.isTouch && slices.Contains(spec.Devices, name)
	if !hasNoPath && !isTouchedDevice && !paths.Within(name, writable...) {
		return unix.EACCES
	}
	return ch.apply(c, link)
}

// touchesDevice reports whether a call of utimensat only touches one of Devices, which are mounted read-only.
func touchesDevice(c caller, a arguments) bool {
	fd, err := c.open(pathOrDescriptor(a[0], a[1], a[3]))
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	name, _ := os.Readlink(paths.OfDescriptor(fd))
	return a[2] == 0 && slices.Contains(spec.Devices, name)
}

func setMode(mode uint64) edit {
	return edit{apply: func(_ caller, link string) error { return unix.Chmod(link, uint32(mode)) }}
}

func setOwner(uid, gid uint64) edit {
	return edit{apply: func(_ caller, link string) error { return unix.Chown(link, int(int32(uid)), int(int32(gid))) }}
}

// setTimes takes the address of two times, or 0 for now.
func setTimes(address uint64, unit time.Duration) edit {
	if address == 0 {
		return edit{
			isTouch: true,
			apply:   func(_ caller, link string) error { return unix.UtimesNanoAt(unix.AT_FDCWD, link, nil, 0) },
		}
	}
	return edit{apply: func(c caller, link string) error {
		times, err := c.readTimes(address, unit)
		if err != nil {
			return err
		}
		return unix.UtimesNanoAt(unix.AT_FDCWD, link, times, 0)
	}}
}
