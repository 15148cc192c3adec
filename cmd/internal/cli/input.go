package cli

import (
	"io/fs"
	"os"
	"runtime"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

// inheritInput gives a command this program's input, if that is piped or redirected.
func inheritInput(req *shared.Request) {
	info, err := os.Stdin.Stat()
	switch {
	case err != nil, !info.Mode().IsRegular() && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) == 0:
	case runtime.GOOS == "windows":
		req.Stdin = os.Stdin
	default:
		req.StdinFile = os.Stdin
	}
}
