//go:build !linux

package attach

import "os"

func open(resolved string, _ bool) (*os.File, error) { return os.Open(resolved) }
