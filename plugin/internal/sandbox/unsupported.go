//go:build !linux || !(amd64 || arm64)

package sandbox

import "errors"

// KernelABI returns 0: there is no sandbox on this system.
func KernelABI() int { return 0 }

// IsIntercepted is false on this system.
func IsIntercepted() bool { return false }

// Enter always fails on this system.
func Enter(Spec) (listener int, err error) { return -1, errors.ErrUnsupported }

// Guard has nothing to guard on this system.
func Guard(int, Spec, func(target int) error) {}
