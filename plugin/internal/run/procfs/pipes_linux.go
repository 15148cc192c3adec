package procfs

import (
	"os"
	"slices"
	"syscall"
)

// ReadsPipe reports whether the process reads a pipe that it does not write itself, or has a socket for its input, as
// Node gives its children. except is the inode of one that does not count.
func (p Process) ReadsPipe(except uint64) bool {
	dir := Path(p.PID, "fd")
	entries, _ := os.ReadDir(dir) // A process that hides them is taken for none.
	var read, written []uint64
	for _, entry := range entries {
		// A link's own mode says how its file was opened.
		link, linkErr := entry.Info()
		file, err := os.Stat(dir + "/" + entry.Name())
		if linkErr != nil || err != nil {
			continue
		}
		switch inode := file.Sys().(*syscall.Stat_t).Ino; {
		case inode == except:
		case file.Mode()&os.ModeSocket != 0 && entry.Name() == "0":
			return true
		case file.Mode()&os.ModeNamedPipe == 0:
		case link.Mode()&syscall.S_IWUSR != 0:
			written = append(written, inode)
		default:
			read = append(read, inode)
		}
	}
	return slices.ContainsFunc(read, func(inode uint64) bool { return !slices.Contains(written, inode) })
}
