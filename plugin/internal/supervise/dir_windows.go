package supervise

import (
	"os"
)

func (d privateDir) openWithoutLinks(name string) (*os.File, error) {
	return os.OpenInRoot(d.Path, name)
}

func (privateDir) removeKnownEntries() bool { return false }
