//go:build !linux

package pool

import "os"

func widen(*os.File) {}
