package testbed

import (
	"path/filepath"
	"testing"
)

// Release is a commit that users have, which the checkout's history must hold.
type Release struct{ Commit, Version string }

var (
	// Last is the release whose documented interface must keep working. It brought format 1 of the run journal.
	Last = Release{"5cc12d0", "0.2.0-dev"}
	// First brought format 1 of agent configs, the adapters directory and policy.json.
	First = Release{"73b2f67", "0.1.0-dev"}
)

// Tree returns the release's files, with both of its programs in bin.
func (r Release) Tree(t testing.TB) string {
	t.Helper()
	const script = `cd "$(git rev-parse --show-toplevel)"
		git archive -o "$dir/source.tar" "$1" || { echo "A shallow clone lacks the released commit."; exit 1; }
		cd "$dir"; tar -xf source.tar; make build VERSION="$2"`
	return buildOnce(t, script, r.Commit, r.Version)
}

// Host returns the release's adapter-host.
func (r Release) Host(t testing.TB) string { return filepath.Join(r.Tree(t), "bin/adapter-host") }

// Plugin returns the release's process plugin.
func (r Release) Plugin(t testing.TB) string {
	return filepath.Join(r.Tree(t), "bin/paperclip-adapter-process")
}
