package paths

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// maxLinks is the kernel's limit for one path.
const maxLinks = 40

// Link is a symlink in a directory whose own path has none.
type Link struct{ Path, Target string }

// LinksOf returns the symlinks that the system follows on its way to an absolute path.
func LinksOf(path string) (links []Link) {
	reached := "/"
	for rest := path; rest != "" && len(links) < maxLinks; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(reached, name)
		target, err := "", os.ErrInvalid
		if name != "" {
			target, err = os.Readlink(next)
		}
		if err != nil {
			reached = next
			continue
		}
		links, rest = append(links, Link{next, target}), target+"/"+rest
		if filepath.IsAbs(target) {
			reached = "/"
		}
	}
	return links
}

// OfDescriptor returns a path that leads to an open file, on Linux.
func OfDescriptor(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
