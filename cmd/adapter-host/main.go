// Command adapter-host runs, checks and manages adapter plugins, and connects them to Paperclip.
package main

import (
	"os"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/cmd/internal/cli"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/cmd/internal/release"
)

// version may be set by the linker.
var version string

func main() {
	os.Exit(cli.Main(release.Version(version)))
}
