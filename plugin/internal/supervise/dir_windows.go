package supervise

import (
	"os"
)

func (d privateDir) openWithoutLinks(name string) (*os.File, error) {
	return os.OpenInRoot(d.Path, name)
}

func openFile(path string, flag int) (*os.File, error) { return os.OpenFile(path, flag, 0o600) }

func (privateDir) removeKnownEntries() bool { return false }
