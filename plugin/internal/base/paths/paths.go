// Package paths resolves the paths that users write, and judges where they really lead.
package paths

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Anchors are what "~/" and a relative path start from.
type Anchors struct {
	Home string
	Base string
}

// Absolute resolves path against the anchors.
func (a Anchors) Absolute(path string) string {
	switch {
	case a.Home != "" && (path == "~" || strings.HasPrefix(path, "~/")):
		return filepath.Join(a.Home, path[1:])
	case filepath.IsAbs(path):
		return filepath.Clean(path)
	default:
		return filepath.Join(a.Base, path)
	}
}

// Real follows every symlink of an absolute path whose end may not exist yet. A dangling link is an error, because
// nobody can say where it will lead.
func Real(path string) (string, error) {
	if hasNoLinks(path) {
		return filepath.Clean(path), nil
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
		return resolved, err
	}
	if _, err := os.Lstat(path); err == nil {
		return "", fmt.Errorf("%s is a link to nothing", path)
	}
	parent, err := Real(filepath.Dir(path))
	return filepath.Join(parent, filepath.Base(path)), err
}

// Within reports whether path is one of the roots or lies beneath one. All must be clean and absolute.
func Within(path string, roots ...string) bool {
	const separator = string(filepath.Separator)
	return slices.ContainsFunc(roots, func(root string) bool {
		below, hasPrefix := strings.CutPrefix(path, strings.TrimSuffix(root, separator))
		return path == root || hasPrefix && strings.HasPrefix(below, separator)
	})
}

// Grant is Real, but refuses a path that leaves a writable directory by a link: an earlier run could have put the link
// there to widen this one's sandbox.
func Grant(path string, writable []string) (string, error) {
	resolved, err := Real(path)
	if err != nil {
		return "", err
	}
	if resolved == path || len(writable) == 0 {
		return resolved, nil // There is no link, or nowhere to have planted one.
	}
	for below := path; below != filepath.Dir(below); below = filepath.Dir(below) {
		if info, err := os.Lstat(below); err != nil || info.Mode()&fs.ModeSymlink == 0 {
			continue
		}
		holder, _ := Real(filepath.Dir(below))
		for _, root := range writable {
			if Within(holder, root) && !Within(resolved, root) {
				return "", fmt.Errorf("%s is a link that the command itself can change, and leads to %s", below, resolved)
			}
		}
	}
	return resolved, nil
}

// Grants resolves the absolute paths that Grant accepts, and skips the rest.
func Grants(list, writable []string) []string {
	var resolved []string
	for _, path := range list {
		if !filepath.IsAbs(path) {
			continue
		}
		if target, err := Grant(filepath.Clean(path), writable); err == nil {
			resolved = append(resolved, target)
		}
	}
	return resolved
}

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

// Overwrite gives an existing file new content, in place.
func Overwrite(target string, from io.Reader) error {
	to, err := os.OpenFile(target, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	size, err := io.Copy(to, from)
	if err == nil {
		err = to.Truncate(size)
	}
	return errors.Join(err, to.Close())
}
