//go:build !linux || !(amd64 || arm64)

package sandbox

import (
	"errors"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// kernelABI returns 0: there is no sandbox on this system, and nothing else here is called.
func kernelABI() int { return 0 }

// isIntercepted is false on this system.
func isIntercepted() bool { return false }

// enter always fails on this system.
func enter(spec.Sandbox) (listener int, err error) { return -1, errors.ErrUnsupported }

// filter always fails on this system.
func filter(spec.Kernel, bool) (listener int, err error) { return -1, errors.ErrUnsupported }

// restrict always fails on this system.
func restrict(spec.Sandbox) error { return errors.ErrUnsupported }

// Guard has nothing to guard on this system.
func Guard(int, spec.Sandbox, Outside, func(target int) error) {}

// guardInside has nothing to guard on this system.
func guardInside(int, inside) {}
