package mounts

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/request/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/sandbox"
)

// toolFacts are what ps, Java and Chromium read besides sandbox.MachineFacts.
var toolFacts = []string{"/proc/vmstat", "/proc/cgroups", "/proc/sys/fs"}

// addProc mounts a /proc of the run's processes, and closes its other entries but for the usual and the granted ones.
func addProc(granted []string) error {
	if err := unix.Mount("proc", "proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return failed("/proc", err)
	}
	return closeAllBut(slices.Concat(sandbox.MachineFacts, toolFacts, granted), "/proc")
}

func closeAllBut(open []string, dir string) error {
	entries, err := os.ReadDir("." + dir)
	for _, entry := range entries {
		switch path := dir + "/" + entry.Name(); {
		case err != nil:
			return err
		case entry.Type() == fs.ModeSymlink, !isMachineFact(path), paths.Within(path, open...):
		case slices.ContainsFunc(open, func(below string) bool { return paths.Within(below, path) }):
			err = closeAllBut(open, path)
		case entry.IsDir():
			err = failed(path, unix.Mount("dev/"+closedDir, "."+path, "", unix.MS_BIND, ""))
		default:
			err = failed(path, unix.Mount("dev/"+closedFile, "."+path, "", unix.MS_BIND, ""))
		}
	}
	return err
}

// isMachineFact reports whether a path lies in /proc, and in no process's directory.
func isMachineFact(path string) bool {
	name, inProc := strings.CutPrefix(path, "/proc/")
	return inProc && name != "" && (name[0] < '0' || name[0] > '9')
}

// adjustProc opens what the spec grants of /proc. Root owns its files, and could change the machine through them.
func adjustProc(spec sandbox.Spec, asRoot bool) error {
	granted := slices.DeleteFunc(slices.Concat(spec.Read, spec.Write), func(path string) bool {
		return !isMachineFact(path) && !paths.Within("/proc", path)
	})
	if len(granted) > 0 {
		if err := cmp.Or(failed("/proc", unix.Unmount("proc", unix.MNT_DETACH)), addProc(granted)); err != nil {
			return err
		}
	}
	if !asRoot {
		return nil
	}
	return failed("/proc", unix.MountSetattr(unix.AT_FDCWD, "proc", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}
