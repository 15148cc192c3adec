package adapterdir

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Stage writes content to a new hidden file in dir, which it creates if need be, and returns the file's path.
func Stage(dir string, content io.Reader, mode fs.FileMode) (string, error) {
	if err := MakeDir(dir); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(dir, ".staged-*"+ExecutableSuffix)
	if err != nil {
		return "", err
	}
	if err = fill(file, content, mode); err != nil {
		_ = os.Remove(file.Name())
		return "", err
	}
	return file.Name(), nil
}

// fill writes a new file to the disk, and closes it.
func fill(file *os.File, content io.Reader, mode fs.FileMode) error {
	_, err := io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
}

// WriteFile replaces a file in one step, so that a reader sees all of the old one or all of the new.
func WriteFile(path string, content io.Reader, mode fs.FileMode) error {
	staged, err := Stage(filepath.Dir(path), content, mode)
	if err != nil {
		return err
	}
	if err = os.Rename(staged, path); err != nil {
		_ = os.Remove(staged)
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = dir.Sync(), dir.Close() // Not every system can sync a directory.
	}
	return nil
}

// MakeDir ignores the umask, because the host that reads the directory may run as another user.
func MakeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, 0o755)
}

func removeFile(path string) error {
	if err := os.Remove(path); !isAbsent(err) {
		return err
	}
	return nil
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
