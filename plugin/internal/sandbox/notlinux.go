//go:build !linux

package sandbox

import "github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"

// dirWatch is never needed here, where there is no sandbox.
type dirWatch struct{}

func newDirWatch() *dirWatch    { return nil }
func (*dirWatch) add(string)    {}
func (*dirWatch) isQuiet() bool { return false }
func (*dirWatch) close()        {}

// probeMain returns at once: only Linux has this helper.
func probeMain() {}

func probeMachine() spec.Support { return spec.Support{} }

// confineMain returns at once: only Linux has this helper.
func confineMain() {}

// initMain returns at once: only Linux has this helper.
func initMain() {}
