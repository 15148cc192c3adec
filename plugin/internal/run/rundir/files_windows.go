package rundir

import "os"

func (d Dir) openWithoutLinks(name string) (*os.File, error) {
	return os.OpenInRoot(d.Path, name)
}

func openFile(path string, flag int) (*os.File, error) { return os.OpenFile(path, flag, 0o600) }

func (Dir) removeKnownEntries() bool { return false }

func checkOwn(string) error { return nil }
