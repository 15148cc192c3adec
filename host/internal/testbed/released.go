package testbed

import (
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

//go:embed released-commit
var releasedCommit string

// ReleasedVersion is the version that the released programs report.
const ReleasedVersion = "0.1.0-dev"

// Released returns a directory with both programs of the released commit, which the checkout's history must have.
func Released(t testing.TB) string {
	t.Helper()
	dir, err := buildReleased()
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

var buildReleased = sync.OnceValues(func() (string, error) {
	const script = `set -e; mkdir "$1"; cd "$(git rev-parse --show-toplevel)"
		git archive -o "$1/source.tar" "$0"; cd "$1"; tar -xf source.tar; make build VERSION="$2"`
	dir := filepath.Join(scratch, "released")
	cmd := exec.Command("sh", "-c", "umask 022; "+script, strings.TrimSpace(releasedCommit), dir, ReleasedVersion)
	cmd.Env = append(os.Environ(), "TMPDIR="+scratch, "MAKEFLAGS=")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the released commit, which a shallow clone lacks: %w\n%s", err, output)
	}
	return filepath.Join(dir, "bin"), nil
})
