//go:build !linux || !(amd64 || arm64)

package sandbox

import "errors"

// KernelABI returns 0: there is no sandbox on this system, and nothing else here is called.
func KernelABI() int { return 0 }

// IsIntercepted is false on this system.
func IsIntercepted() bool { return false }

// Enter always fails on this system.
func Enter(Spec) (listener int, err error) { return -1, errors.ErrUnsupported }

// Filter always fails on this system.
func Filter(Kernel, bool) (listener int, err error) { return -1, errors.ErrUnsupported }

// Restrict always fails on this system.
func Restrict(Spec) error { return errors.ErrUnsupported }

// Guard has nothing to guard on this system.
func Guard(int, Spec, func(target int) error) {}

// GuardInside has nothing to guard on this system.
func GuardInside(int, Inside) {}
