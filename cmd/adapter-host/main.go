// Command adapter-host runs, checks and manages adapter plugins, and connects them to Paperclip.
package main

import (
	"os"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/cmd/internal/cli"
)

// version is set by the linker.
var version = "0.0.0-dev"

func main() {
	os.Exit(cli.Main(version))
}
