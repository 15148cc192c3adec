//go:build linux && (amd64 || arm64)

package sandbox

import (
	"fmt"
	"os"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

// kernelABI returns the Landlock version that this kernel can be relied on for, or 0.
func kernelABI() int {
	const signalScopeFixed = 1 << 1
	abi, err := ll.LandlockGetABIVersion()
	if err != nil {
		return 0
	}
	if errata, err := ll.LandlockGetErrata(); abi >= spec.ABIScopes && (err != nil || errata&signalScopeFixed == 0) {
		return spec.ABIScopes - 1
	}
	return abi
}

// enter puts the calling thread in the basic sandbox. The thread must be locked and should go on to execute the
// command. A process outside the sandbox must pass the listener to Guard.
func enter(sandbox spec.Sandbox) (listener int, err error) {
	if err := forbidNewPrivileges(); err != nil {
		return -1, err
	}
	if err := restrict(sandbox); err != nil {
		return -1, err
	}
	return installFilter(basicRules(sandbox), sandbox.ABI)
}

// filter is the half of a namespace sandbox that needs no spec. It applies to the calling thread, and another one must
// pass the listener to guardInside.
func filter(kernel spec.Kernel, hasConnectProxy bool) (listener int, err error) {
	if err := forbidNewPrivileges(); err != nil {
		return -1, err
	}
	return installFilter(namespaceRules(kernel, hasConnectProxy), kernel.ABI)
}

// restrict is the other half.
func restrict(sandbox spec.Sandbox) error {
	if err := sandbox.Check(); err != nil {
		return err
	}
	if err := restrictAccess(sandbox); err != nil {
		return fmt.Errorf("landlock: %w", err)
	}
	if err := keepCapabilities(0); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return nil
}

func forbidNewPrivileges() error {
	return os.NewSyscallError("no_new_privs", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
}

// keepCapabilities takes from the thread the powers that lead out of a sandbox. Besides the listed ones, it leaves root
// the one that opens granted files whoever owns them.
func keepCapabilities(listed uint32) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held [2]unix.CapUserData
	if err := unix.Capget(&header, &held[0]); err != nil {
		return err
	}
	kept := held[0].Effective&(1<<unix.CAP_DAC_OVERRIDE) | held[0].Permitted&listed
	wanted := [2]unix.CapUserData{{Permitted: kept, Effective: kept}}
	return unix.Capset(&header, &wanted[0])
}
