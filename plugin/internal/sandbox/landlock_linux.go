//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"fmt"
	"os"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/procfs"
)

const (
	readAccess  = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir
	writeAccess = readAccess | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev | ll.AccessFSRefer |
		ll.AccessFSRemoveDir | ll.AccessFSRemoveFile |
		ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeSym
	// fileAccess is the part that means something for a path that is not a directory.
	fileAccess = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate |
		ll.AccessFSIoctlDev | ll.AccessFSResolveUnix
)

var (
	devices      = []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
	nameServices = []string{"/run/nscd/socket", "/run/systemd/resolve/io.systemd.Resolve"}
	versions     = []landlock.Config{
		landlock.V1, landlock.V2, landlock.V3, landlock.V4, landlock.V5, landlock.V6, landlock.V7, landlock.V8, landlock.V9,
	}
)

type grant struct {
	access landlock.AccessFSSet
	paths  []string
}

func grants(spec Spec) []grant {
	all := []grant{
		{readAccess, spec.Read},
		{readAccess, []string{procfs.Path(os.Getpid(), "")}},
		{writeAccess, spec.Write},
		{writeAccess, devices},
	}
	if spec.Network == NetworkAll {
		all = append(all, grant{ll.AccessFSResolveUnix, spec.Write}, grant{ll.AccessFSResolveUnix, nameServices})
	}
	return all
}

func restrictAccess(spec Spec) error {
	version := versions[min(spec.ABI, len(versions))-1]
	config := landlock.Config{HandledAccessFS: version.HandledAccessFS, Scoped: version.Scoped}
	var rules []landlock.Rule
	if spec.Network == NetworkPorts {
		config.HandledAccessNet = ll.AccessNetBindTCP | ll.AccessNetConnectTCP
		for _, port := range spec.Ports {
			rules = append(rules, landlock.ConnectTCP(port))
		}
	}
	for _, g := range grants(spec) {
		for _, path := range g.paths {
			// The path was judged earlier. A link swapped in since then must not redirect the grant.
			fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
			if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) || errors.Is(err, unix.ENOTDIR) {
				continue
			}
			if err != nil {
				return fmt.Errorf("opening %s: %w", path, err)
			}
			access := g.access & config.HandledAccessFS
			var stat unix.Stat_t
			if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
				access &= fileAccess
			}
			// The descriptor closes when the command is executed.
			rules = append(rules, landlock.PathAccess(access, fmt.Sprint("/proc/self/fd/", fd)))
		}
	}
	ruleset, flags, err := config.NewRulesetFD(rules...)
	if err != nil {
		return err
	}
	return ll.LandlockRestrictSelf(ruleset, flags)
}
