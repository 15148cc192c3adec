package testbed

import (
	"embed"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

//go:embed *.sh
var scripts embed.FS

// Machine is a real OpenSSH server or Kubernetes cluster, started on Linux and as root. It has namespaces of its own,
// and one link, which leads here and nowhere else. It ends with its test, also when that is killed.
type Machine struct {
	t testing.TB
	// name is that of the link's end here, and of the machine's cgroups.
	name, near, far string
	// dir is /opt/state there.
	dir string
	pid int
}

func (m *Machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

func (m *Machine) here(script string) string {
	m.t.Helper()
	output, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s: %v: %s", script, err, output)
	}
	return string(output)
}

func startMachine(t testing.TB, script string) *Machine {
	t.Helper()
	if os.Geteuid() != 0 || os.Getenv("MACHINE_SERVERS") == "" {
		t.Fatal("a test machine needs root, and the programs that the Makefile installs")
	}
	m := &Machine{t: t, dir: t.TempDir()}
	// 198.18.0.0/15 is set aside for tests.
	for m.name == "" || m.here("ip route show root "+m.near+"/31") != "" {
		n := 2 * rand.N(1<<15)
		m.name, m.near, m.far = fmt.Sprint("target", n), fmt.Sprintf("198.18.%d.%d", n/256, n%256),
			fmt.Sprintf("198.18.%d.%d", n/256, n%256+1)
	}
	m.must(os.CopyFS(m.dir, scripts))
	m.must(os.Chmod(m.dir, 0o755))
	log, err := os.Create(m.dir + "/boot.log")
	m.must(err)
	defer log.Close()
	first := exec.Command("sh", "init.sh", script)
	first.Dir, first.Stdout, first.Stderr = m.dir, log, log
	first.Env = []string{
		"PATH=/opt/kubernetes/bin:/usr/sbin:/usr/bin",
		"NAME=" + m.name,
		"ADDRESS=" + m.far,
		"SERVERS=" + os.Getenv("MACHINE_SERVERS"),
		"KUBERNETES=" + os.Getenv("MACHINE_KUBERNETES"),
	}
	first.SysProcAttr = &syscall.SysProcAttr{
		Setsid:       true,
		Cloneflags:   syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Unshareflags: syscall.CLONE_NEWNS,
	}
	lifeline, err := first.StdinPipe()
	m.must(err)
	m.must(first.Start())
	m.pid = first.Process.Pid
	t.Cleanup(func() {
		_, _ = first.Process.Kill(), first.Wait()
		if t.Failed() {
			t.Log(m.here("cd " + m.dir + "; tail -n 4 *.log | cut -c -300"))
		}
		m.here(
			`for top in /sys/fs/cgroup/*/` + m.name + `; do [ ! -d "$top" ] || find "$top" -depth -type d -exec rmdir {} +; done`,
		)
	})
	m.here(
		fmt.Sprintf("ip link add %s type veth peer name eth0 netns %d; ip address add %s/31 dev %[1]s; ip link set %[1]s up",
			m.name, m.pid, m.near),
	)
	_, err = fmt.Fprintln(lifeline)
	m.must(err)
	Until(t, "the machine to boot", func() bool {
		if !AnyAlive(m.pid) {
			t.Fatal("the machine did not boot")
		}
		_, err := os.Stat(m.dir + "/ready")
		return err == nil
	})
	return m
}

// SSHMachine starts a server with the users root, agent, fish, tcsh, noisy (whose login script prints and reads),
// swapped (whose starts another shell), noexec (whose home, like /tmp and /var/tmp, may hold no programs), full and
// readonly (whose homes are that).
func SSHMachine(t testing.TB) *Machine { return startMachine(t, "sshd.sh") }

// KubernetesMachine starts a cluster of one node, with the images test/busybox and test/no-shell. Its namespace jobs is
// restricted, and the user runner has only the role that docs/targets.md gives.
func KubernetesMachine(t testing.TB) *Machine {
	if _, err := os.Stat("/sys/fs/cgroup/memory"); err != nil {
		t.Fatal("the test cluster is set up for cgroup v1 only")
	}
	m := startMachine(t, "cluster.sh")
	_, role, _ := strings.Cut(m.here("cat "+m.repositoryFile("docs/targets.md")), "```yaml\n")
	role, _, _ = strings.Cut(role, "```")
	m.must(os.WriteFile(m.dir+"/role.yaml", []byte(role), 0o644))
	m.Run(t,
		`kubectl create -f /opt/state/role.yaml; kubectl create rolebinding runner --role paperclip-adapter --user runner
		until kubectl auth can-i create jobs --as runner; do sleep 0.1; done`)
	return m
}

func (m *Machine) repositoryFile(name string) string {
	return filepath.Join(filepath.Dir(strings.TrimSpace(m.here("go env GOMOD"))), name)
}

// Path returns where this machine has what is /opt/state/NAME there.
func (m *Machine) Path(name string) string { return filepath.Join(m.dir, name) }

// Run runs a script there as root, beside the link. On a cluster, its kubectl may do anything.
func (m *Machine) Run(t testing.TB, script string) string {
	t.Helper()
	cmd := exec.Command("nsenter", "--target", strconv.Itoa(m.pid), "--mount", "--net", "--pid", "sh", "-ec", script)
	cmd.Env = []string{"PATH=/opt/kubernetes/bin:/usr/sbin:/usr/bin", "HOME=/run", "KUBECONFIG=/opt/state/admin.yaml"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%s: %v: %s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

// Cut has both ends send to a hardware address that nobody has, so packets vanish without an error.
func (m *Machine) Cut(t testing.TB) (restore func()) {
	const nobody = " lladdr 02:00:00:00:00:01 nud permanent"
	m.here("ip neighbour replace " + m.far + " dev " + m.name + nobody)
	m.Run(t, "ip neighbour replace "+m.near+" dev eth0"+nobody)
	return func() {
		m.Run(t, "ip neighbour flush dev eth0 nud permanent")
		m.here("ip neighbour flush dev " + m.name + " nud permanent")
	}
}

// Throttle limits what the machine sends to a rate, such as "64kbit".
func (m *Machine) Throttle(t testing.TB, rate string) (restore func()) {
	m.Run(t, "tc qdisc add dev eth0 root tbf burst 4k latency 1s rate "+rate)
	return func() { m.Run(t, "tc qdisc delete dev eth0 root") }
}

// Entry writes what a client needs into a directory, for its owner, and returns the inside of an entry for
// targets.json. The user is for SSH.
func (m *Machine) Entry(dir, user string) map[string]any {
	config := filepath.Join(dir, m.name+".conf")
	copyIn := func(name string) string {
		to := filepath.Join(dir, m.name+"-"+filepath.Base(name))
		m.here(fmt.Sprintf("install -m 600 %s/%s %s; chown --reference %s %[3]s", m.dir, name, to, dir))
		return to
	}
	if user == "" {
		m.must(
			os.WriteFile(config, []byte(strings.ReplaceAll(m.here("cat "+m.dir+"/runner.yaml"), "/opt/state/tls/apiserver.crt",
				copyIn("tls/apiserver.crt"))), 0o644),
		)
		return map[string]any{
			"kubectl":    os.Getenv("MACHINE_KUBERNETES") + "/bin/kubectl",
			"kubeconfig": config,
			"image":      "test/busybox:1",
		}
	}
	text := fmt.Sprintf("HostName %s\nIdentityFile %s\nIdentitiesOnly yes\nIdentityAgent none\nUserKnownHostsFile %s\n",
		m.far, copyIn("id"), copyIn("known_hosts"))
	m.must(os.WriteFile(config, []byte(text), 0o644))
	return map[string]any{"destination": user + "@far", "configFile": config}
}
