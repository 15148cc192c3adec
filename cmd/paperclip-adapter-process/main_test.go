package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/cmd/internal/release"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/adaptertest"
)

func TestMain(m *testing.M) {
	plugin.RunHelper()
	os.Exit(m.Run())
}

func TestConformance(t *testing.T) {
	t.Setenv(shared.EnvAdaptersDir, t.TempDir())
	binary := filepath.Join(t.TempDir(), "plugin")
	if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", binary).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	adapter := plugin.New(release.Version(version))
	defer adapter.Close()
	adaptertest.Run(t, adaptertest.Suite{
		Adapter: adapter, Binary: binary,
		Succeeds: `{"command":"echo","args":["hello there"]}`, Output: "hello there",
		Fails:   `{"command":"false"}`,
		Blocks:  `{"command":"sleep","args":[999]}`,
		Invalid: `{"command":5}`,
	})
}
