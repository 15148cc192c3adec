package sandbox

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// newRoot is the tree of a sandbox that is being built. Only the init process of new namespaces may have one.
//
// It is mounted over the machine's root, where this process does not look until Enter. So an absolute path means the
// machine's file, and a relative one the sandbox's.
type newRoot struct {
	// Originals holds a descriptor of each writable path as the machine mounts it. They stay good after Enter.
	Originals map[string]int
	own       int
}

// The spare files of the root that are mounted over others.
const (
	// On a mount without devices, the null device cannot be opened, even by root.
	closedFile = ".closed-file"
	closedDir  = ".closed-dir"
)

// prepareRoot builds what every sandbox has.
func prepareRoot() (*newRoot, error) {
	defer unix.Umask(unix.Umask(0o022))
	// What the machine mounts later still arrives, as an automounter needs. Nothing goes the other way.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return nil, fmt.Errorf("mounting: %w", err)
	}
	r := &newRoot{Originals: map[string]int{}}
	var err error
	if r.own, err = emptyFileSystem(); err != nil {
		return nil, fmt.Errorf("mounting an empty root: %w", err)
	}
	for _, step := range []func() error{r.addBasics, r.addDevices, func() error { return addProc(nil) }} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func emptyFileSystem() (root int, err error) {
	context, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(context)
	if err := cmp.Or(unix.FsconfigSetString(context, "mode", "755"), unix.FsconfigCreate(context)); err != nil {
		return -1, err
	}
	if root, err = unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV); err != nil {
		return -1, err
	}
	return root, cmp.Or(unix.MoveMount(root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Fchdir(root))
}

func (r *newRoot) addBasics() error {
	for _, dir := range []string{"proc", "tmp", "dev", "dev/pts", "dev/shm", "dev/mqueue"} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	// Such as /bin and /home, which paths of any grant may pass through.
	entries, _ := os.ReadDir("/")
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			target, _ := os.Readlink("/" + entry.Name())
			_ = os.Symlink(target, entry.Name())
		}
	}
	return cmp.Or(os.Mkdir("dev/"+closedDir, 0),
		r.bind("/dev/null", "/dev/"+closedFile, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV, 0),
		r.bindOwn("/dev/"+closedDir, "/dev/"+closedDir))
}

func (r *newRoot) addDevices() error {
	for _, device := range spec.Devices {
		if err := r.bind(device, device, unix.MOUNT_ATTR_RDONLY, 0); err != nil {
			return err
		}
	}
	for name, target := range map[string]string{
		"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "ptmx": "pts/ptmx",
	} {
		if err := os.Symlink(target, "dev/"+name); err != nil {
			return err
		}
	}
	// Landlock needs a path to allow the queues by. A kernel may have none.
	_ = unix.Mount("mqueue", "dev/mqueue", "mqueue", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	return cmp.Or(failed("/dev/pts",
		unix.Mount("devpts", "dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620")),
		failed("/dev/shm", unix.Mount("tmpfs", "dev/shm", "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777")))
}

// extras are what a sandbox shows besides its grants.
type extras struct {
	// Files take the place of the machine's, where it has them. The keys are paths.
	Files map[string]string
	// Terminal is the path of the command's terminal, which becomes /dev/console so that it has a name.
	Terminal string
}

// Enter adds what the spec grants, as far as the user can reach it, and makes this the root of the process.
func (r *newRoot) Enter(sandbox spec.Sandbox, user *process.User, extras extras) (err error) {
	defer unix.Umask(unix.Umask(0o022))
	uid := os.Geteuid()
	if user != nil {
		uid = user.UID
		for _, dir := range []string{".", "dev"} {
			if err := os.Chown(dir, user.UID, user.GID); err != nil {
				return err
			}
		}
	}
	if err := adjustProc(sandbox, uid == 0); err != nil {
		return err
	}
	if sandbox.SharedMemoryBytes > 0 {
		size := fmt.Sprint("size=", sandbox.SharedMemoryBytes)
		if err := unix.Mount("", "dev/shm", "", unix.MS_REMOUNT|unix.MS_NOSUID|unix.MS_NODEV, size); err != nil {
			return failed("/dev/shm", err)
		}
	}
	if denied := user.Do(func() { err = cmp.Or(r.addGrants(sandbox), r.addExtras(extras)) }); denied != nil || err != nil {
		return cmp.Or(denied, err)
	}
	if err := unix.MountSetattr(r.own, "", unix.AT_EMPTY_PATH,
		&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return failed("/", err)
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	return os.NewSyscallError("detaching the machine's root", unix.Unmount(".", unix.MNT_DETACH))
}

func (r *newRoot) addExtras(extras extras) error {
	for path, content := range extras.Files {
		resolved, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue
		}
		own := "/dev/." + filepath.Base(path)
		if err := cmp.Or(os.WriteFile("."+own, []byte(content), 0o644), r.bindOwn(own, resolved)); err != nil {
			return err
		}
	}
	if extras.Terminal == "" {
		return nil
	}
	return r.bind(extras.Terminal, "/dev/console", 0, 0)
}

func failed(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mounting %s: %w", path, err)
}

// toolFacts are what ps, Java and Chromium read besides sandbox.MachineFacts.
var toolFacts = []string{"/proc/vmstat", "/proc/cgroups", "/proc/sys/fs"}

// addProc mounts a /proc of the run's processes, and closes its other entries but for the usual and the granted ones.
func addProc(granted []string) error {
	if err := unix.Mount("proc", "proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return failed("/proc", err)
	}
	return closeAllBut(slices.Concat(spec.MachineFacts, toolFacts, granted), "/proc")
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
func adjustProc(sandbox spec.Sandbox, asRoot bool) error {
	granted := slices.DeleteFunc(slices.Concat(sandbox.Read, sandbox.Write), func(path string) bool {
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
