package adapterdir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

func giveToOwner(*os.Root, ...string) error { return nil }

// ShareRuns has nothing to do on Windows.
func (Dir) ShareRuns() error { return nil }

// ExecutableSuffix ends the name of a program.
const ExecutableSuffix = ".exe"

func stampExecutable(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || !strings.EqualFold(filepath.Ext(path), ExecutableSuffix) {
		return "", errNotExecutable
	}
	return fmt.Sprint(path, info.Size(), info.ModTime().UnixNano()), nil
}
