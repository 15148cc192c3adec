package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

// TestScripts runs the real binaries through the scripts of the command line and of the examples.
func TestScripts(t *testing.T) {
	root, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	bin := filepath.Join(cmp.Or(os.Getenv("TESTBED_BUILDS"), t.TempDir()), "scripts")
	build := exec.Command("go", "build", "-o", bin+"/", "-ldflags=-s -w -X main.version=1.2.3")
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		build.Args = append(build.Args, "-race")
	}
	build.Args = append(build.Args, root+"/cmd/...", root+"/examples/go-host", root+"/examples/http-check")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	site := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "all is well") }))
	t.Cleanup(site.Close)
	scripts, _ := filepath.Glob("testdata/*.txtar")
	examples, _ := filepath.Glob(root + "/examples/testdata/*.txtar")

	testscript.Run(t, testscript.Params{
		Files: append(scripts, examples...),
		Cmds:  map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
		Setup: func(env *testscript.Env) error {
			env.Vars = append(os.Environ(), env.Vars...)
			for name, value := range map[string]string{
				"PATH": fmt.Sprint(bin, string(os.PathListSeparator), os.Getenv("PATH")), "HOME": os.Getenv("HOME"),
				"PAPERCLIP_HOME": env.WorkDir + "/home", "GORACE": "atexit_sleep_ms=0", "BIN": bin, "EXAMPLES": root + "/examples", "SITE": site.URL,
			} {
				env.Setenv(name, value)
			}
			return nil
		},
	})
}

// exits is the script command "exits STATUS PROGRAM ARG...".
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	if err := ts.Exec(args[1], args[2:]...); err != nil {
		exited, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			ts.Fatalf("%v", err)
		}
		status = exited.ExitCode()
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d, want %s", status, args[0])
	}
}
