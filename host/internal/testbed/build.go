// Package testbed builds the real binaries for tests, and watches the processes that tests start.
package testbed

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"
)

// Module is the import path of this module.
const Module = "github.com/paperclipprocessadapter/paperclip-process-adapter"

// The packages of the two programs.
const (
	PluginPackage = Module + "/cmd/paperclip-adapter-process"
	HostPackage   = Module + "/cmd/adapter-host"
)

var scratch string

// Main runs a package's tests, and fails if a program that they started found a data race.
func Main(m *testing.M) int {
	var err error
	if scratch, err = os.MkdirTemp("", "testbed"); err == nil {
		defer os.RemoveAll(scratch)
		err = os.Chmod(scratch, 0o755)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+filepath.Join(scratch, "race"))
	_ = os.Setenv("PAPERCLIP_HOME", filepath.Join(scratch, "no-home"))
	status := m.Run()
	reports, _ := filepath.Glob(filepath.Join(scratch, "race.*"))
	for _, report := range reports {
		text, _ := os.ReadFile(report)
		fmt.Fprintf(os.Stderr, "a child process found a data race:\n%s", text)
		status = 1
	}
	return status
}

// Build compiles a main package once, with the race detector if the test has it, and returns the program's path.
// Each setting is NAME=VALUE for a string variable.
func Build(t testing.TB, pkg string, settings ...string) string {
	t.Helper()
	return build(t, HasRaceDetector(), pkg, settings...)
}

// StaticPlugin returns the plugin as it is shipped, which runs in any image.
func StaticPlugin(t testing.TB, version string) string {
	t.Helper()
	return build(t, false, PluginPackage, "main.version="+version)
}

func build(t testing.TB, withRaceDetector bool, pkg string, settings ...string) string {
	t.Helper()
	flags := "-ldflags=-s -w"
	for _, setting := range settings {
		flags += " -X " + setting
	}
	command := []string{"env", "CGO_ENABLED=0", "go", "build"}
	if withRaceDetector {
		command = []string{"go", "build", "-race"}
	}
	return filepath.Join(buildOnce(t, `"$@" -o "$dir/" `+pkg, append(command, flags)...), filepath.Base(pkg))
}

// buildOnce returns a directory that a shell script has filled as $dir. Test processes that have the same
// TESTBED_BUILDS share it, and it may hold what the script left in an earlier run.
func buildOnce(t testing.TB, script string, args ...string) string {
	t.Helper()
	dir := filepath.Join(cmp.Or(os.Getenv("TESTBED_BUILDS"), scratch),
		fmt.Sprintf("build-%.6x", sha256.Sum256(fmt.Append(nil, script, args))))
	if _, err := os.Stat(dir + ".done"); err == nil {
		return dir
	}
	script = `[ -e "$dir.done" ] && exit; umask 022; mkdir -p "$dir"; ` + script + `; touch "$dir.done"`
	cmd := exec.Command("flock", append([]string{"--close", dir + ".lock", "sh", "-ec", script, "sh"}, args...)...)
	cmd.Env = append(os.Environ(), "dir="+dir, "TMPDIR="+scratch, "MAKEFLAGS=")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", script, args, err, output)
	}
	return dir
}

// HasRaceDetector reports whether the test was built with -race.
func HasRaceDetector() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Plugin returns the process plugin at a release.
func Plugin(t testing.TB, version string) string {
	t.Helper()
	return Build(t, PluginPackage, "main.version="+version)
}

// Copy does what cp does.
func Copy(t testing.TB, from, to string) {
	t.Helper()
	if output, err := exec.Command("cp", from, to).CombinedOutput(); err != nil {
		t.Fatalf("cp: %v: %s", err, output)
	}
}

// Dir returns a new directory that every user can read and only this one can write, whatever the umask.
func Dir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	if err := cmp.Or(os.Chmod(dir, 0o755), os.Chmod(filepath.Dir(dir), 0o755)); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Binaries returns a new directory with both programs, as make build leaves them.
func Binaries(t testing.TB, version string) string {
	t.Helper()
	return binaries(t, HasRaceDetector(), version)
}

// ShippedBinaries is Binaries without the race detector, and so with what package tune does.
func ShippedBinaries(t testing.TB, version string) string {
	t.Helper()
	return binaries(t, false, version)
}

func binaries(t testing.TB, withRaceDetector bool, version string) string {
	t.Helper()
	dir := Dir(t)
	for _, pkg := range []string{PluginPackage, HostPackage} {
		Copy(t, build(t, withRaceDetector, pkg, "main.version="+version), dir)
	}
	return dir
}

// Host returns adapter-host.
func Host(t testing.TB) string {
	t.Helper()
	return Build(t, HostPackage, "main.version=1.0.0")
}

// Habitat returns the launcher that imitates Docker's defaults or Ubuntu's.
func Habitat(t testing.TB) string { return build(t, false, Module+"/host/internal/testbed/habitat") }

// MemoryDir returns a new directory on a tmpfs if the machine has one, for a test that syncs many files.
func MemoryDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/dev/shm", "testbed")
	if err != nil {
		return Dir(t)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Slow leaves a test to make verify.
func Slow(t testing.TB) {
	if testing.Short() {
		t.Skip("make verify runs this")
	}
}

// Release is a commit that users have, which the checkout's history must hold.
type Release struct{ Commit, Version string }

var (
	// Last is the release whose documented interface must keep working. It brought format 1 of task records, agent
	// state and targets.json.
	Last = Release{"a17e205", "0.3.0-dev"}
	// Second brought format 1 of the run journal.
	Second = Release{"5cc12d0", "0.2.0-dev"}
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
