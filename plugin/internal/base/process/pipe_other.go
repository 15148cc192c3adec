//go:build !linux

package process

import "os"

// WidenPipe does nothing on this system.
func WidenPipe(*os.File, int) {}
