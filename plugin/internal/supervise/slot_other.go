//go:build !linux

package supervise

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
)

// Here each plugin process counts its own runs.
const canLock = false

func lockAny(string) *os.File { return nil }

func lockWithin(string, int) (*os.File, error) { return nil, errors.ErrUnsupported }

// lockAll takes all the named locks or none. Each is a file in the user's temporary directory.
func lockAll(locks map[string]bool) (*Turn, error) {
	dir := filepath.Join(os.TempDir(), "paperclip-turns")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	var held []*flock.Flock
	release := func() {
		for _, lock := range held {
			_ = lock.Unlock()
		}
	}
	for name, isExclusive := range locks {
		// These systems' paths ignore letter case.
		lock := flock.New(filepath.Join(dir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.ToLower(name))))))
		try := lock.TryRLock
		if isExclusive {
			try = lock.TryLock
		}
		if isLocked, err := try(); !isLocked {
			release()
			return nil, err
		}
		held = append(held, lock)
	}
	return &Turn{release: release}, nil
}
