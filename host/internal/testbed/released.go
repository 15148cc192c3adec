package testbed

import (
	_ "embed"
	"path/filepath"
	"strings"
	"testing"
)

//go:embed released-commit
var releasedCommit string

// ReleasedVersion is the version that the released programs report.
const ReleasedVersion = "0.1.0-dev"

// Released returns a directory with both programs of the released commit, which the checkout's history must have.
func Released(t testing.TB) string {
	t.Helper()
	const script = `cd "$(git rev-parse --show-toplevel)"
		git archive -o "$dir/source.tar" "$1" || { echo "A shallow clone lacks the released commit."; exit 1; }
		cd "$dir"; tar -xf source.tar; make build VERSION="$2"`
	return filepath.Join(buildOnce(t, script, strings.TrimSpace(releasedCommit), ReleasedVersion), "bin")
}
