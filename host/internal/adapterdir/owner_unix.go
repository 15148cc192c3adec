//go:build unix

package adapterdir

import (
	"errors"
	"os"
	"syscall"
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
