//go:build linux && (amd64 || arm64)

package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/endpoint"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/paths"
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

var versions = []landlock.Config{
	landlock.V1, landlock.V2, landlock.V3, landlock.V4, landlock.V5, landlock.V6, landlock.V7, landlock.V8, landlock.V9,
}

type grant struct {
	access landlock.AccessFSSet
	paths  []string
}

func grants(spec Spec) []grant {
	if spec.Namespaces {
		// There it is a link into the sandbox's own /dev/pts.
		spec.Write = slices.DeleteFunc(slices.Clone(spec.Write), func(path string) bool { return path == "/dev/ptmx" })
	}
	all := []grant{{writeAccess, spec.Write}, {writeAccess, Devices}}
	if spec.Namespaces {
		// Nothing is there but what was granted.
		all = append(all, grant{readAccess, []string{"/"}}, grant{writeAccess, ownPaths(spec)})
	} else {
		all = append(all, grant{readAccess, slices.Concat(spec.Read, MachineFacts, []string{procfs.Path(os.Getpid(), "")})})
	}
	if spec.Network == NetworkAll {
		all = append(all, grant{ll.AccessFSResolveUnix, spec.Write}, grant{ll.AccessFSResolveUnix, NameServices})
	}
	return all
}

// ownPaths are the directories that a namespace sandbox has for itself.
func ownPaths(spec Spec) []string {
	own := []string{"/proc", "/dev/pts", "/dev/console", "/dev/mqueue"}
	if spec.Temp != "" {
		own = append(own, "/tmp")
	}
	if !spec.CanRead("/dev/shm") {
		own = append(own, "/dev/shm")
	}
	return own
}

func restrictAccess(spec Spec) error {
	version := versions[min(spec.ABI, len(versions))-1]
	config := landlock.Config{HandledAccessFS: version.HandledAccessFS, Scoped: version.Scoped}
	var rules []landlock.Rule
	if spec.Network == NetworkListed && !spec.Namespaces {
		config.HandledAccessNet = ll.AccessNetBindTCP | ll.AccessNetConnectTCP
		for _, port := range endpoint.Ports(spec.Endpoints) {
			rules = append(rules, landlock.ConnectTCP(port))
		}
	}
	var opened descriptors
	defer opened.close()
	for _, g := range grants(spec) {
		for _, path := range g.paths {
			// The path was judged earlier. A link swapped in since then must not redirect the grant.
			fd, err := paths.OpenWithoutLinks(unix.AT_FDCWD, path, 0)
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
			opened = append(opened, fd)
			rules = append(rules, landlock.PathAccess(access, paths.OfDescriptor(fd)))
		}
	}
	for _, stream := range []int{unix.Stdout, unix.Stderr} {
		// Writing to /dev/stderr opens a terminal anew. A pipe needs no rule.
		if _, err := unix.IoctlGetTermios(stream, unix.TCGETS); err == nil {
			rules = append(rules, landlock.PathAccess(writeAccess&fileAccess&config.HandledAccessFS, paths.OfDescriptor(stream)))
		}
	}
	ruleset, flags, err := config.NewRulesetFD(rules...)
	if err != nil {
		return err
	}
	opened = append(opened, ruleset)
	return ll.LandlockRestrictSelf(ruleset, flags)
}
