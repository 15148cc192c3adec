package resolve

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// What a run's instructions and skills may add up to, where they must be copied.
const maxCopiedBytes, maxCopiedEntries = 16 << 20, 2000

var errTooMuchToCopy = errors.New("a confined command is given at most 16 MiB in 2000 files; add the folder to sandbox.read")

// privatePaths are never copied for a confined command, to its private directory or to a target. They have no links.
func (p Plan) privatePaths(in Input, machine Machine) []string {
	private := slices.Concat(in.Protected.Hidden, machine.PrivateInEtc(), []string{machine.AdaptersDir, paths.RunsDir()})
	if box := p.Config.Sandbox; box != nil {
		for _, entry := range box.Deny {
			private = append(private, p.Absolute(entry))
		}
	}
	return paths.Grants(private, nil)
}

// copier reads files for a private directory. It follows no link, and skips hidden names and paths.
type copier struct {
	dir            *spec.Dir
	hidden         []string
	bytes, entries int64
}

// add copies a file or a folder, whole or not at all. needed is the path in it without which it is of no use.
func (c *copier) add(source, needed, name string) error {
	root, err := os.OpenRoot(filepath.Dir(source))
	if err != nil {
		return err
	}
	defer root.Close()
	after, top, hasNeeded := *c, filepath.Base(source), false
	var dirs []string
	var files []spec.File
	if above := filepath.Dir(name); !slices.Contains(c.dir.Dirs, above) {
		dirs = append(dirs, above)
	}
	err = fs.WalkDir(root.FS(), top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		isOnTheWay := paths.Within(filepath.Join(top, needed), filepath.FromSlash(path))
		isSkipped := !isOnTheWay && strings.HasPrefix(entry.Name(), ".") || paths.Within(filepath.Join(root.Name(), path), c.hidden...)
		after.entries++
		switch {
		case after.entries > maxCopiedEntries:
			return errTooMuchToCopy
		case isSkipped && entry.IsDir():
			return fs.SkipDir
		case entry.IsDir():
			dirs = append(dirs, name+path[len(top):])
		case !isSkipped && entry.Type().IsRegular():
			file, err := after.read(root, path)
			file.Name = name + path[len(top):]
			files, hasNeeded = append(files, file), hasNeeded || isOnTheWay
			return err
		}
		return nil
	})
	if err == nil && !hasNeeded {
		err = errors.New("it is hidden from the sandbox, or is a link")
	}
	if err == nil {
		*c = after
		c.dir.Dirs, c.dir.Files = append(c.dir.Dirs, dirs...), append(c.dir.Files, files...)
	}
	return err
}

func (c *copier) read(root *os.Root, path string) (spec.File, error) {
	file, err := root.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return spec.File{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !isAt(file, filepath.Join(root.Name(), path)) {
		return spec.File{}, errors.Join(err, errReplaced)
	}
	c.bytes += info.Size()
	if c.bytes > maxCopiedBytes {
		return spec.File{}, errTooMuchToCopy
	}
	data, err := io.ReadAll(io.LimitReader(file, info.Size()))
	return spec.File{Parts: [][]byte{data}, IsExecutable: info.Mode()&0o100 != 0}, err
}

var errReplaced = errors.New("it was replaced while it was read")

// isAt is false if another run has put a link in the way since the path was judged.
func isAt(file *os.File, path string) bool {
	actual, _ := os.Readlink(paths.OfDescriptor(int(file.Fd())))
	return actual == path || runtime.GOOS != "linux" // Nothing is confined there.
}
