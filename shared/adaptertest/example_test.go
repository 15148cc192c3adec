package adaptertest_test

import (
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared/adaptertest"
)

func ExampleRun() {
	// In an adapter's own package, this is func TestConformance(t *testing.T).
	_ = func(t *testing.T) {
		adaptertest.Run(t, adaptertest.Suite{
			Binary:   "bin/paperclip-adapter-process",
			Succeeds: `{"command":"echo","args":["hello there"]}`, Output: "hello there",
			Fails:   `{"command":"false"}`,
			Blocks:  `{"command":"sleep","args":[999]}`,
			Invalid: `{"command":5}`,
		})
	}
}
