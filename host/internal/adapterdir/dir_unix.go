//go:build unix

package adapterdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// giveToOwner leaves what root has made to the user whose directory it is.
func giveToOwner(root *os.Root, names ...string) error {
	info, err := root.Stat(".")
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	for _, name := range names {
		err = errors.Join(err, root.Lchown(name, int(owner.Uid), int(owner.Gid)))
	}
	return err
}

// ShareRuns is for root, when it fills an adapters directory in the home of a server that runs as another user: it
// gives that user runs/.
func (d Dir) ShareRuns() error {
	home, err := os.Stat(filepath.Dir(string(d)))
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := home.Sys().(*syscall.Stat_t)
	if owner.Uid == 0 {
		return nil
	}
	if err := os.Mkdir(d.Runs(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	runs, err := os.OpenFile(d.Runs(), os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer runs.Close()
	return runs.Chown(int(owner.Uid), int(owner.Gid))
}

// ExecutableSuffix ends the name of a program.
const ExecutableSuffix = ""

// stampExecutable uses the change time, which unlike the modification time cannot be set back.
func stampExecutable(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Mode&0o111 == 0 {
		return "", errNotExecutable
	}
	return fmt.Sprint(stat.Ino, stat.Size, stat.Ctim.Nano()), nil
}
