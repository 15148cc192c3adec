//go:build !linux

package supervise

import "os"

func widen(*os.File) {}
