//go:build !linux

package slot

import (
	"errors"
	"os"
)

// Here each plugin process counts its own runs.
const canLock = false

func lockAny(string) *os.File { return nil }

func lockWithin(string, int) (*os.File, error) { return nil, errors.ErrUnsupported }
