//go:build linux

package host_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

func TestTheManualsCommands(t *testing.T) { followManual(t, "..") }

func followManual(t *testing.T, tree string) {
	path := testbed.Binaries(t, "1.0.0") + ":" + os.Getenv("PATH")
	for page, dir := range map[string]string{"tutorial": testbed.Dir(t), "recipes": tree} {
		env := append(os.Environ(), "PATH="+path, "HOME="+testbed.Dir(t), "PAPERCLIP_HOME="+testbed.Dir(t))
		testbed.FollowPage(t, tree+"/docs/"+page+".md", &exec.Cmd{Dir: dir, Env: env}, "sh")
	}
}
