//go:build unix

package adapterdir

import (
	"fmt"

	"golang.org/x/sys/unix"
)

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
