//go:build unix

package adapterdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// ShareRuns is for root, when it fills an adapters directory in the home of a server that runs as another user: it gives
// that user runs/.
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
