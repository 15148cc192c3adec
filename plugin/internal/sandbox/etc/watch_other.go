//go:build !linux

package etc

// watch is never needed here, where there is no sandbox.
type watch struct{}

func newWatch() *watch       { return nil }
func (*watch) add(string)    {}
func (*watch) isQuiet() bool { return false }
func (*watch) close()        {}
