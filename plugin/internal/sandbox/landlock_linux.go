//go:build linux && (amd64 || arm64)

package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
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
	access uint64
	paths  []string
}

func grants(sandbox spec.Sandbox) []grant {
	if sandbox.Namespaces {
		// There it is a link into the sandbox's own /dev/pts.
		sandbox.Write = slices.DeleteFunc(slices.Clone(sandbox.Write), func(path string) bool { return path == "/dev/ptmx" })
	}
	all := []grant{{writeAccess, sandbox.Write}, {writeAccess, spec.Devices}}
	if sandbox.Namespaces {
		// Nothing is there but what was granted.
		all = append(all, grant{readAccess, []string{"/"}}, grant{writeAccess, ownPaths(sandbox)})
	} else {
		whole, listable := around(sandbox.Read, append(slices.Clip(sandbox.Deny), sandbox.Runs))
		all = append(all,
			grant{readAccess, slices.Concat(whole, spec.MachineFacts, []string{process.ProcPath(os.Getpid(), "")})},
			grant{ll.AccessFSReadDir, listable})
	}
	if sandbox.Network == spec.NetworkAll {
		all = append(all, grant{ll.AccessFSResolveUnix, sandbox.Write}, grant{ll.AccessFSResolveUnix, spec.NameServices})
	}
	return all
}

// around splits the granted directories that hold a hidden path into their other entries. Landlock cannot leave a hole.
func around(granted, hidden []string) (whole, listable []string) {
	hidden = slices.DeleteFunc(slices.Clone(hidden), func(path string) bool { return path == "" })
	for queue := slices.Clone(granted); len(queue) > 0; queue = queue[1:] {
		switch path := queue[0]; {
		case paths.Within(path, hidden...):
		case slices.ContainsFunc(hidden, func(below string) bool { return paths.Within(below, path) }):
			listable = append(listable, path)
			entries, _ := os.ReadDir(path) // Then the command could not list it either.
			for _, entry := range entries {
				if entry.Type() != fs.ModeSymlink {
					queue = append(queue, filepath.Join(path, entry.Name()))
				}
			}
		default:
			whole = append(whole, path)
		}
	}
	return whole, listable
}

// ownPaths are the directories that a namespace sandbox has for itself.
func ownPaths(sandbox spec.Sandbox) []string {
	own := []string{"/proc", "/dev/pts", "/dev/console", "/dev/mqueue"}
	for _, view := range sandbox.Views {
		own = append(own, view.Path)
	}
	if !sandbox.CanRead("/dev/shm") {
		own = append(own, "/dev/shm")
	}
	return own
}

func restrictAccess(sandbox spec.Sandbox) error {
	version := versions[min(sandbox.ABI, len(versions))-1]
	handled := ll.RulesetAttr{HandledAccessFS: uint64(version.HandledAccessFS), Scoped: uint64(version.Scoped)}
	if sandbox.GuardsTCP() && sandbox.ABI >= spec.ABITCP {
		handled.HandledAccessNet = ll.AccessNetConnectTCP
	}
	ruleset, err := ll.LandlockCreateRuleset(&handled, 0)
	if err != nil {
		return err
	}
	defer unix.Close(ruleset)
	for _, g := range grants(sandbox) {
		for _, path := range g.paths {
			if err := allowPath(ruleset, path, g.access&handled.HandledAccessFS); err != nil {
				return fmt.Errorf("granting %s: %w", path, err)
			}
		}
	}
	for _, stream := range []int{unix.Stdout, unix.Stderr} {
		// Writing to /dev/stderr opens a terminal anew. A pipe needs no rule.
		if _, err := unix.IoctlGetTermios(stream, unix.TCGETS); err == nil {
			if err := allowFile(ruleset, stream, writeAccess&handled.HandledAccessFS); err != nil {
				return err
			}
		}
	}
	return ll.LandlockRestrictSelf(ruleset, 0)
}

// allowPath skips a path that is out of reach. It was judged earlier, and a link swapped in since then must not
// redirect the grant.
func allowPath(ruleset int, path string, access uint64) error {
	if access == 0 {
		return nil
	}
	fd, err := paths.OpenWithoutLinks(unix.AT_FDCWD, path, 0)
	if paths.IsOutOfReach(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return allowFile(ruleset, fd, access)
}

func allowFile(ruleset, fd int, access uint64) error {
	if !paths.IsDir(fd) {
		access &= fileAccess
	}
	return ll.LandlockAddPathBeneathRule(ruleset, &ll.PathBeneathAttr{AllowedAccess: access, ParentFd: fd}, 0)
}
