//go:build unix

package runs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

func checkPrivate(path string, info fs.FileInfo) error {
	switch owner := int(info.Sys().(*syscall.Stat_t).Uid); {
	case !info.IsDir():
		return fmt.Errorf("%s is not a directory", path)
	case owner != os.Geteuid():
		return fmt.Errorf("%s belongs to another user (uid %d)", path, owner)
	case info.Mode()&0o077 != 0:
		return os.Chmod(path, 0o700)
	default:
		return nil
	}
}

func isRefused(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }
