package sandboxinit

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/ipc"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/run/job"
)

// reservedDescriptors follow the channel's. The process closes them last, and so has room under a low limit on open files.
const firstReserved, reservedDescriptors = 4, 8

// Spawn starts the process in new namespaces, with its three standard streams and its channel.
func Spawn(kind job.Helper, files []uintptr) (pid int, err error) {
	sys := &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC}
	if kind.OwnNetwork {
		sys.Cloneflags |= unix.CLONE_NEWNET
	}
	if uid, gid := os.Geteuid(), os.Getegid(); uid == 0 {
		sys.UidMappings, sys.GidMappings, sys.GidMappingsEnableSetgroups = allIDs("uid_map"), allIDs("gid_map"), maySetGroups()
	} else {
		sys.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		sys.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		sys.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_PTRACE}
	}
	files = append(files, slices.Repeat(files[:1], reservedDescriptors)...)
	// Its threads wait in system calls, and must not wait for each other too.
	env := append([]string{"GOMAXPROCS=3"}, ipc.HelperEnv()...) // Of two values, Go takes the first.
	return syscall.ForkExec(ipc.SelfPath, ipc.Init.Args(), &syscall.ProcAttr{Env: env, Files: files, Sys: sys})
}

// allIDs maps each id of this namespace to itself.
func allIDs(file string) (ids []syscall.SysProcIDMap) {
	ranges, _ := os.ReadFile("/proc/self/" + file)
	for line := range strings.Lines(string(ranges)) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ids
}

func maySetGroups() bool {
	setting, _ := os.ReadFile("/proc/self/setgroups")
	return !bytes.HasPrefix(setting, []byte("deny"))
}
