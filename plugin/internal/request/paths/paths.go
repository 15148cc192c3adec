// Package paths resolves the paths that users write, and judges where they really lead.
package paths

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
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

// Grant is Real, but refuses a path that leaves a writable directory by a link: an earlier run could have put the link there
// to widen this one's sandbox.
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
