//go:build !linux

package report

import (
	"io/fs"
	"os"
	"time"
)

func open(resolved string, _ bool) (*os.File, error) { return os.Open(resolved) }

func changeTime(info fs.FileInfo) time.Time { return info.ModTime() }
