package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/paths"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/base/process"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/plugin/internal/spec"
)

const timeout = 30 * time.Second

// probeMachine takes the helper's last word. Before each step that could kill it, the helper says what that would mean.
func probeMachine() spec.Support {
	failed := func(err error) spec.Support {
		return spec.Support{
			Obstacle: fmt.Sprintf("the machine cannot be examined (%v)", err),
			Remedy:   "Check the host's memory and process limits.",
		}
	}
	own, theirs, err := process.NewChannel()
	if err != nil {
		return failed(err)
	}
	defer own.Close()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, process.SelfPath)
	cmd.Args, cmd.Env, cmd.Dir, cmd.ExtraFiles = process.Probe.Args(), process.HelperEnv(), "/", []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return failed(err)
	}
	var last spec.Support
	for next := (spec.Support{}); own.Receive(&next) == nil; next = (spec.Support{}) {
		last = next
	}
	if err := cmd.Wait(); err != nil &&
		(cmd.ProcessState == nil || cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() != unix.SIGSYS) {
		return failed(err)
	}
	return last
}

// probeMain takes over the process if it was started as this helper. Otherwise it returns at once.
func probeMain() {
	if plugin := process.Probe.Adopt(); plugin != nil {
		_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
		say := func(support spec.Support) { _ = plugin.Send(support) }
		say(examine(say))
		os.Exit(0)
	}
}

func examine(ifKilled func(spec.Support)) (found spec.Support) {
	ifKilled(spec.Support{
		Obstacle: "a system call filter on the host forbids Landlock or seccomp",
		Remedy: "Under systemd, add these to SystemCallFilter: " +
			"landlock_create_ruleset landlock_add_rule landlock_restrict_self seccomp pidfd_getfd @mount.",
	})
	found.ABI = kernelABI()
	if found.ABI == 0 {
		return found
	}
	if _, err := paths.OpenWithoutLinks(unix.AT_FDCWD, "/", 0); err != nil {
		return spec.Support{
			Obstacle: fmt.Sprintf("the host may not use openat2 (%v)", err),
			Remedy:   "Under systemd, turn off RestrictSUIDSGID, which DynamicUser implies.",
		}
	}
	if isIntercepted() {
		return spec.Support{
			Obstacle: "a container or another sandbox already intercepts the host's system calls, and Linux lets only one do so",
			Remedy:   "Run the host outside it, or remove sandbox.",
		}
	}
	found.CannotTrace = isBlind(false)
	found.NoNamespaces, found.NamespacesRemedy = explain("a system call filter forbids them", readSurroundings())
	ifKilled(found)
	if err := tryNamespaces(found.ABI); err != nil {
		found.NoNamespaces, found.NamespacesRemedy = explain(err.Error(), readSurroundings())
	} else {
		found.NamespacesRemedy = ""
		found.Namespaces, found.NoNamespaces, found.CannotTrace = true, "", isBlind(true)
	}
	ifKilled(found)
	found.CanGetFD = !found.CannotTrace && canBorrow()
	return found
}

// surroundings are what can take user namespaces away.
type surroundings struct{ isContainer, hasAppArmorRule, lacksNetlink bool }

func readSurroundings() (s surroundings) {
	for _, marker := range []string{"/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"} {
		_, err := os.Stat(marker)
		s.isContainer = s.isContainer || err == nil
	}
	rule, _ := os.ReadFile("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
	s.hasAppArmorRule = strings.TrimSpace(string(rule)) == "1"
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if s.lacksNetlink = err != nil; err == nil {
		_ = unix.Close(socket)
	}
	return s
}

// explain adds to a failure to use namespaces what is known of its cause, and returns its remedy.
func explain(failure string, s surroundings) (cause, remedy string) {
	const (
		inDocker = "In Docker, start the container with --security-opt seccomp=unconfined " +
			"--security-opt apparmor=unconfined --security-opt systempaths=unconfined."
		onUbuntu = "On Ubuntu, give the plugin an AppArmor profile with the rule userns, " +
			"or set kernel.apparmor_restrict_unprivileged_userns to 0."
		underSystemd = "Under systemd, turn off RestrictNamespaces, and add @mount to SystemCallFilter."
	)
	isRefusedAtOnce := strings.HasPrefix(failure, "creating them")
	switch {
	case strings.Contains(failure, "max_user_namespaces"):
		return failure, "Raise that limit with sysctl."
	case s.lacksNetlink && !isRefusedAtOnce:
		return "their network cannot be set up without netlink sockets", "Under systemd, add AF_NETLINK to RestrictAddressFamilies."
	case s.isContainer && isRefusedAtOnce:
		return "the container forbids them", inDocker
	case s.hasAppArmorRule:
		return "AppArmor forbids mounting in them", onUbuntu
	case isRefusedAtOnce:
		return failure, inDocker + " " + underSystemd
	default:
		return failure, onUbuntu + " " + inDocker + " " + underSystemd
	}
}

// tryNamespaces goes through a whole start, of a command that does not exist.
func tryNamespaces(abi int) error {
	command := spec.Command{
		Path:    "/absent",
		Cwd:     "/",
		Sandbox: &spec.Sandbox{Kernel: spec.Kernel{ABI: abi, Namespaces: true}},
	}
	own, theirs, err := process.NewChannel()
	if err != nil {
		return err
	}
	pid, err := SpawnInit(HelperFor(command), []uintptr{0, 1, 2, theirs.Fd()})
	_ = theirs.Close()
	if errors.Is(err, unix.ENOSPC) {
		return errors.New("user.max_user_namespaces or a like limit allows no more")
	} else if err != nil {
		return fmt.Errorf("creating them: %w", err)
	}
	defer func() { _, _ = syscall.Wait4(pid, nil, 0, nil) }()
	defer own.Close()
	// Should these fail, the report says why.
	_, _ = own.Send(HelperOrder{Helper: HelperFor(command)}), own.Send(HelperOrder{Command: &command}, 0, 1, 2)
	var report HelperReport
	for report.Failure == nil {
		if own.Receive(&report) != nil {
			return errors.New("a system call filter forbids mounting in them")
		}
	}
	if report.Failure.Stage != spec.StageExec {
		return errors.New(report.Failure.Text)
	}
	return nil
}

// isBlind applies Yama's rule to a guard. The init process of a user namespace has every capability there.
func isBlind(inNamespace bool) bool {
	const adminOnly, nobody = "2", "3"
	setting, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope")
	scope := strings.TrimSpace(string(setting))
	var held [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0])
	return scope == nobody || scope == adminOnly && !inNamespace && held[0].Effective&(1<<unix.CAP_SYS_PTRACE) == 0
}

func canBorrow() bool {
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err == nil {
		_, err = unix.PidfdGetfd(self, unix.Stdin, 0)
	}
	return err == nil
}
