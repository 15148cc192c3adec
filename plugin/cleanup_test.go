//go:build linux

package plugin

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestSlowCleanUpChangesNoVerdict(t *testing.T) {
	needsLandlock(t)
	k := newKit(t)
	k.sh("mkdir many; cd many; seq 300 | xargs mkdir; for d in *; do (cd $d; seq 100 | xargs touch); done").succeeds()
	r := k.sh(`mv many "$TMPDIR"; echo "$TMPDIR"; echo '{"costUsd":2}'`, sandboxed, object{"idleTimeoutSec": 5, "graceSec": 1}).
		succeeds()
	equal(t, "the cost", *r.CostUSD, 2)
	k.sh("echo next").prints("next\n")
	k.adapter.Close()
	temp, _, _ := strings.Cut(r.out, "\n")
	equal(t, "whether the directory is left", exists(filepath.Dir(temp)), false)
}

func TestPrivateDirectoryDeeperThanTheDescriptorLimitIsRemoved(t *testing.T) {
	k := newKit(t)
	const script = `import os, resource
resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (40, 40))
os.chdir(os.path.dirname(os.environ["PAPERCLIP_RESULT_FILE"])); print(os.getcwd())
for _ in range(3000): os.mkdir("d"); os.chdir("d")`
	r := k.run(object{"command": "python3", "args": []string{"-c", script}}).succeeds()
	k.adapter.Close()
	equal(t, "the warnings", r.warnings, "")
	equal(t, "whether the directory is left", exists(strings.TrimSpace(r.out)), false)
}

func TestPrivateDirectoryDeletedDuringTheRunIsReported(t *testing.T) {
	k := newKit(t)
	for _, removal := range []string{`rm -r "$d"`, `rm "$d"/*`, `rm -r "$d"; mkdir "$d"`} {
		r := k.sh(
			`d=$(dirname "$PAPERCLIP_RESULT_FILE"); echo '{"errorMessage":"bad"}' > "$PAPERCLIP_RESULT_FILE"; ` + removal)
		contains(t, "the warnings after "+removal, r.detail("adapterWarnings").Raw, "deleted or emptied", "even a failure")
	}
}
