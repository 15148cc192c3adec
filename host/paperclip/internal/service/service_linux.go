package service

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/adapterdir"
	"github.com/paperclipprocessadapter/paperclip-process-adapter/shared"
)

const cgroupRoot = "/sys/fs/cgroup"

// Enter must come before the host starts a plugin, which inherits its cgroup and its environment. In a systemd service,
// it moves the process to a scope of its own, so that neither a restart nor a job that runs out of memory ends the
// other.
func Enter(adaptersDir string) Place {
	leavePrivateTmp(adaptersDir)
	cgroups, _ := os.ReadFile("/proc/self/cgroup") // Without it, no service is known.
	own := readUnit(string(cgroups))
	if own.name == "" || !isMainProcess(own) {
		return inContainer()
	}
	scope, err := own.moveToScope()
	if err == nil {
		return Place{Scope: scope}
	}
	if mode := own.show("KillMode")["KillMode"]; mode == "process" || mode == "none" {
		return Place{}
	}
	return Place{
		Obstacle: fmt.Sprintf("systemd ends every process of %s, and the adapter cannot leave it, because %v", own.name, err),
		Remedy: fmt.Sprintf(`Run "%s edit %s", and add KillMode=process and OOMPolicy=continue under [Service].`,
			strings.Join(own.systemctl(), " "), own.name),
	}
}

// unit is the service that this process is in.
type unit struct {
	name, cgroup string
	// isUsers is true for a unit of a user's own manager.
	isUsers bool
}

// readUnit takes /proc/self/cgroup. It returns the zero value outside a service.
func readUnit(cgroups string) unit {
	for line := range strings.Lines(cgroups) {
		path, isUnified := strings.CutPrefix(strings.TrimSpace(line), "0::")
		if name := filepath.Base(path); isUnified && strings.HasSuffix(name, ".service") {
			return unit{name, cgroupRoot + path, strings.Contains(filepath.Dir(path), "/user@")}
		}
	}
	return unit{}
}

// isMainProcess is false in a service that only happens to have started Paperclip, such as a terminal's or a build's.
// Paperclip is the parent of this process, and may itself have a launcher or two above it, such as npx.
func isMainProcess(own unit) bool {
	const mostLaunchers = 4
	main := own.show("MainPID")["MainPID"]
	return main == "" || slices.Contains(ancestors(mostLaunchers+1), main)
}

// ancestors returns the ids of the nearest ones, the parent's first.
func ancestors(most int) (pids []string) {
	for pid := strconv.Itoa(os.Getppid()); pid != "" && pid != "0" && len(pids) < most; {
		pids = append(pids, pid)
		status, _ := os.ReadFile("/proc/" + pid + "/status")
		_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
		pid, _, _ = strings.Cut(rest, "\n")
	}
	return pids
}

func (u unit) systemctl() []string {
	if u.isUsers {
		return []string{"systemctl", "--user"}
	}
	return []string{"systemctl"}
}

// show returns the properties that systemd tells.
func (u unit) show(properties ...string) map[string]string {
	output, _ := run(append(u.systemctl(), "show", "--property", strings.Join(properties, ","), u.name)...)
	values := map[string]string{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[name] = value
	}
	return values
}

func run(words ...string) (string, error) {
	const timeout = 20 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	// A system unit has neither variable, although its user may have a manager. Of two values, the last counts.
	cmd.Env = append([]string{fmt.Sprint("XDG_RUNTIME_DIR=/run/user/", os.Getuid())}, os.Environ()...)
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// cgroupGuards are the settings that hold only within a unit's cgroup, and that a user's scope cannot have.
var cgroupGuards = []string{
	"IPAddressDeny", "SocketBindDeny", "RestrictNetworkInterfaces", "IPEgressFilterPath", "DevicePolicy",
}

func (u unit) moveToScope() (scope string, err error) {
	settings := u.show(append([]string{"Slice"}, cgroupGuards...)...)
	for _, name := range cgroupGuards {
		// systemd shows an empty list of what is denied as "~".
		if !slices.Contains([]string{"", "auto", "~"}, settings[name]) {
			return "", fmt.Errorf("its jobs would lose its %s", name)
		}
	}
	scope = fmt.Sprintf("paperclip-adapter-%d-%s.scope", os.Getpid(), strings.ToLower(rand.Text()[:6]))
	properties := append(u.limits(), []string{"PIDs", "au", "1", strconv.Itoa(os.Getpid())},
		[]string{"Delegate", "b", "true"}, []string{"CollectMode", "s", "inactive-or-failed"},
		[]string{"Description", "s", "Jobs of " + u.name})
	if u.isUsers && settings["Slice"] != "" {
		properties = append(properties, []string{"Slice", "s", settings["Slice"]})
	}
	// With Delegate, the scope's OOMPolicy is "continue".
	output, err := run(slices.Concat([]string{
		"busctl", "--user", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
		"org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail",
		strconv.Itoa(len(properties)),
	}, slices.Concat(properties...), []string{"0"})...)
	if err != nil {
		return "", fmt.Errorf("its user has no systemd manager to ask (%s)", cmp.Or(output, err.Error()))
	}
	const moveTimeout, interval = 10 * time.Second, 10 * time.Millisecond
	for deadline := time.Now().Add(moveTimeout); time.Now().Before(deadline); time.Sleep(interval) {
		cgroups, _ := os.ReadFile("/proc/self/cgroup")
		_, path, _ := strings.Cut(string(cgroups), "0::")
		if path, _, _ = strings.Cut(path, "\n"); filepath.Base(path) == scope {
			offerCgroup(cgroupRoot + path)
			return scope, nil
		}
	}
	return "", errors.New("its user's systemd manager did not take it")
}

// limits returns those of the unit as properties of a scope, in busctl's words.
func (u unit) limits() (properties [][]string) {
	read := func(file string) []string {
		text, _ := os.ReadFile(filepath.Join(u.cgroup, file)) // The unit may lack that controller.
		return strings.Fields(string(text))
	}
	for file, name := range map[string]string{
		"memory.max": "MemoryMax", "memory.high": "MemoryHigh", "memory.swap.max": "MemorySwapMax",
		"pids.max": "TasksMax", "cpu.weight": "CPUWeight",
	} {
		if value := read(file); len(value) == 1 && value[0] != "max" {
			properties = append(properties, []string{name, "t", value[0]})
		}
	}
	var quota, period int64
	if _, err := fmt.Sscan(strings.Join(read("cpu.max"), " "), &quota, &period); err == nil {
		properties = append(properties, []string{"CPUQuotaPerSecUSec", "t", fmt.Sprint(quota * 1e6 / period)})
	}
	return properties
}

// offerCgroup lets plugins make cgroups in the scope. A cgroup that has controllers for its children may have no
// process.
func offerCgroup(scope string) {
	own := filepath.Join(scope, "host")
	if os.Mkdir(own, 0o755) == nil && os.WriteFile(own+"/cgroup.procs", []byte("0"), 0) == nil &&
		os.WriteFile(scope+"/cgroup.subtree_control", []byte("+memory +pids"), 0) == nil {
		_ = os.Setenv(shared.EnvCgroup, scope) // The name is valid.
	}
}

// leavePrivateTmp keeps runs' files out of a unit's PrivateTmp, which systemd deletes when the unit stops.
func leavePrivateTmp(adaptersDir string) {
	mounts, _ := os.ReadFile("/proc/self/mountinfo") // Without it, none is known.
	for line := range strings.Lines(string(mounts)) {
		const root, mountPoint = 3, 4
		fields := strings.Fields(line)
		isPrivate := len(fields) > mountPoint && strings.Contains(fields[root], "/systemd-private-") &&
			strings.HasPrefix(os.TempDir()+"/", fields[mountPoint]+"/")
		if own := filepath.Join(adaptersDir, "tmp"); isPrivate && adapterdir.MakeDir(own) == nil &&
			unix.Access(own, unix.W_OK) == nil {
			_ = os.Setenv("TMPDIR", own) // The name is valid.
		}
	}
}

func inContainer() Place {
	isContainer := slices.ContainsFunc([]string{"/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"},
		func(marker string) bool {
			_, err := os.Stat(marker)
			return err == nil
		})
	// Paperclip is the container's first process, or the child of an init such as tini.
	if !isContainer || !slices.Contains(ancestors(2), "1") {
		return Place{}
	}
	return Place{
		Obstacle: "its container ends with it",
		Remedy:   "Drain Paperclip before a restart, or run the job on a target.",
	}
}
