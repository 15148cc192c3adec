package paperclip_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/paperclip"
)

func TestMain(m *testing.M) {
	os.Exit(testbed.Main(m))
}

// TestBridge runs the bridge's Node tests on a real package, after a trip through npm pack.
func TestBridge(t *testing.T) {
	dir := testbed.Dir(t)
	if err := (paperclip.Installation{Type: "process"}).Pack(t.Context(), testbed.Binaries(t, "1.0.0"),
		filepath.Join(dir, "source")); err != nil {
		t.Fatal(err)
	}
	tests, _ := filepath.Abs("internal/bridge/index.test.mjs")
	// Compressing the binaries would take as long as the tests, so they travel empty and are filled again.
	const script = `cp -r source/bin whole; truncate -s 0 source/bin/*
		npm pack --offline --silent ./source; tar xzf ./*.tgz; rm -r source
		for program in package/bin/*; do cat "whole/${program##*/}" > "$program"; done
		node --test-reporter=spec "$0"`
	cmd := exec.Command("sh", "-ec", script, tests)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "PACKAGE_DIR="+filepath.Join(dir, "package"))
	output, err := cmd.CombinedOutput()
	t.Logf("%s", output)
	if err != nil {
		t.Fatal(err)
	}
}
