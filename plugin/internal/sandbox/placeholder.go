package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// A placeholder keeps a protected path from being created. A mount needs something to lie on, so an empty
// directory stands there while any run needs it. Git ignores it, and a test for a file fails as it should.

// HoldPlaceholder returns a function that removes the placeholder, unless another run still holds it.
func HoldPlaceholder(path string) (release func(), err error) {
	var above []string
	for dir := filepath.Dir(path); !exists(dir); dir = filepath.Dir(dir) {
		above = append(above, dir)
	}
	for {
		lock, err := tryHold(path)
		if errors.Is(err, fs.ErrNotExist) { // Another run has just removed it.
			continue
		}
		if lock == nil {
			return func() {}, err
		}
		return func() {
			_ = lock.Close()
			if last, _ := lock.TryLock(); last {
				for _, dir := range append([]string{path}, above...) {
					_ = syscall.Rmdir(dir)
				}
			}
			_ = lock.Close()
		}, nil
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// tryHold returns nil if a real file has the path.
func tryHold(path string) (*flock.Flock, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	err := os.Mkdir(path, spec.PlaceholderMode)
	if err == nil {
		err = os.Chmod(path, spec.PlaceholderMode) // Whatever the umask.
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	before, err := os.Lstat(path)
	if err != nil || !before.IsDir() || before.Mode()&fs.ModeSticky == 0 {
		return nil, err
	}
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	if err := lock.RLock(); err != nil {
		return nil, err
	}
	if now, err := os.Lstat(path); err != nil || !os.SameFile(before, now) {
		return nil, errors.Join(fs.ErrNotExist, lock.Close())
	}
	return lock, nil
}
