package adapterdir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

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
