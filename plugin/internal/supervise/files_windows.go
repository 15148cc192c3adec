package supervise

import "os"

func readRemainder(*os.File, []byte, func(int)) {}

func (d PrivateDir) openWithoutLinks(name string) (*os.File, error) {
	return os.OpenInRoot(d.Path, name)
}

func openFile(path string, flag int) (*os.File, error) { return os.OpenFile(path, flag, 0o600) }

func (PrivateDir) removeUntouched() bool { return false }
