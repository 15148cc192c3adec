//go:build linux && (amd64 || arm64)

package sandbox

import (
	"fmt"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// KernelABI returns the Landlock version that this kernel can be relied on for, or 0.
func KernelABI() int {
	const signalScopeFixed = 1 << 1
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0
	}
	if errata, err := ll.LandlockGetErrata(); abi >= abiScopes && (err != nil || errata&signalScopeFixed == 0) {
		return abiScopes - 1
	}
	return abi
}

// Enter confines the calling thread, which must be locked and should go on to execute the command. A process outside
// the sandbox must pass the listener to Guard.
func Enter(spec Spec) (listener int, err error) {
	if err := spec.Check(); err != nil {
		return -1, err
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return -1, fmt.Errorf("no_new_privs: %w", err)
	}
	if err := restrictAccess(spec); err != nil {
		return -1, fmt.Errorf("landlock: %w", err)
	}
	if err := dropCapabilities(); err != nil {
		return -1, fmt.Errorf("dropping capabilities: %w", err)
	}
	if listener, err = installFilter(syscallRules(spec), spec.ABI); err != nil {
		return -1, fmt.Errorf("seccomp: %w", err)
	}
	return listener, nil
}

// dropCapabilities takes from root the powers that lead out of a sandbox. It keeps the one that opens granted files
// whoever owns them.
func dropCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	if err := unix.Capget(&header, &held[0]); err != nil {
		return err
	}
	kept := held[0].Effective & (1 << unix.CAP_DAC_OVERRIDE)
	wanted := [2]unix.CapUserData{{Permitted: kept, Effective: kept}}
	return unix.Capset(&header, &wanted[0])
}
