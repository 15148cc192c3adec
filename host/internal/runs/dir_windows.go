package runs

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/windows"
)

// checkPrivate checks nothing: the directory has the access list of the one above it.
func checkPrivate(string, fs.FileInfo) error { return nil }

func isRefused(err error) bool { return errors.Is(err, windows.WSAECONNREFUSED) }
