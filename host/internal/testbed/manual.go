package testbed

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var fencedBlock = regexp.MustCompile("(?ms)^```([a-z ]+)\n(.*?)^```$")

// FollowPage runs a page's blocks of the kinds, such as "sh", as one script, and looks in its output for the lines of
// the page's "text" blocks if the plain "sh" ones were run. cmd gives the directory, the environment and the user.
func FollowPage(t testing.TB, page string, cmd *exec.Cmd, kinds ...string) string {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	var script, promised string
	for _, block := range fencedBlock.FindAllStringSubmatch(string(text), -1) {
		if slices.Contains(kinds, block[1]) {
			script += block[2]
		} else if block[1] == "text" && slices.Contains(kinds, "sh") {
			promised += block[2]
		}
	}
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-ec", script}
	output, err := cmd.CombinedOutput()
	if err != nil || script == "" {
		t.Fatalf("%s: %v\n%s", page, err, output)
	}
	for line := range strings.Lines(promised) {
		if !strings.Contains(string(output), strings.TrimSpace(line)) {
			t.Errorf("%s promises %q, and its commands print:\n%s", page, line, output)
		}
	}
	return string(output)
}
