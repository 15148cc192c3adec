//go:build linux

package host_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// These take what the last release told its users to write, and run it on today's code.

func TestReleasedManualsCommands(t *testing.T) {
	followManual(t, testbed.Last.Tree(t))
}

// goTool runs in this module, whose packages a file from elsewhere then imports.
func (k *kit) goTool(args ...string) {
	k.Helper()
	if output, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		k.Fatalf("go %q: %v\n%s", args, err, output)
	}
}

func (k *kit) output(stdin string, words ...string) string {
	k.Helper()
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Stdin = k.work, strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	if err != nil {
		k.Fatalf("%q: %v\n%s", words, err, output)
	}
	return string(output)
}

func TestReleasedExamplesRun(t *testing.T) {
	k := newKit(t, host.Options{})
	examples, binaries := testbed.Last.Tree(t)+"/examples/", testbed.Binaries(t, "1.0.0")
	const config = `{"command": "echo", "args": ["hosted"]}`
	k.goTool("build", "-o", k.work+"/go-host", examples+"go-host/main.go")
	k.mentions(k.output(config, k.work+"/go-host", "-dir", binaries), `"summary":"hosted"`)

	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer site.Close()
	k.goTool("build", "-o", k.work+"/http-check", examples+"http-check/main.go")
	k.cli(testbed.Host(t), "install", k.work+"/http-check")
	k.mentions(k.output(`{"url": "`+site.URL+`"}`, testbed.Host(t), "--dir", k.dir, "run", "--type", "http_check", "-"),
		"is up (200)")

	// The Node host finds its packages and the protocol's file beside it.
	modules, _ := filepath.Abs("../examples/node-host/node_modules")
	k.output("", "sh", "-ec", `mkdir -p examples/node-host shared/transport; cp "$0/node-host/host.mjs" examples/node-host
		cp "$0/../shared/transport/adapter.proto" shared/transport; ln -s "$1" examples/node-host`, examples, modules)
	k.mentions(k.output("", "node", "examples/node-host/host.mjs", testbed.Plugin(t, "1.0.0"), config), "hosted")

	for _, agent := range []string{"shell", "instructions"} {
		k.output("", binaries+"/adapter-host", "run", examples+agent+"/agent.json", "--secrets-file",
			examples+"demo-secrets.env")
	}
}

func TestReleasedGoSnippetsRun(t *testing.T) {
	k := newKit(t, host.Options{})
	var snippets []any
	for _, page := range []string{"embedding", "adapters"} {
		text, err := os.ReadFile(testbed.Last.Tree(t) + "/docs/" + page + ".md")
		k.must(err)
		for _, block := range regexp.MustCompile("(?ms)^```go\n(.*?)^```$").FindAllStringSubmatch(string(text), -1) {
			snippets = append(snippets, strings.ReplaceAll(block[1], "/srv/adapters", k.dir))
		}
	}
	frame, err := os.ReadFile("testdata/snippets.go.txt")
	k.must(err)
	k.must(os.WriteFile(k.work+"/snippets_test.go", fmt.Appendf(nil, string(frame), snippets...), 0o644))
	k.must(os.WriteFile(k.work+"/job.sh", []byte("echo embedded"), 0o755))
	testbed.Copy(t, testbed.Plugin(t, "1.0.0"), k.dir)
	k.goTool("test", "-c", "-vet=off", "-o", k.work+"/snippets", k.work+"/snippets_test.go")
	k.mentions(k.output("", k.work+"/snippets", "-test.run=TestEmbedding"), "embedded\nPASS")
}
