//go:build platforms && linux

package platforms

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

// An amd64 host runs a command on an arm64 guest, whose only network is a forwarded port for its SSH server.
func TestTargetOfAnotherArchitecture(t *testing.T) {
	t.Parallel()
	here, there := testbed.Dir(t), t.TempDir()
	build(t, here, "linux", "amd64")
	build(t, there, "linux", "arm64")
	const pack = `ssh-keygen -q -t ed25519 -N '' -f "$0/id"; cp -a "$1/dropbear-arm64" "$0/root"; cp target-init "$0/root/init"; cd "$0/root"
		mkdir -p bin root/.ssh; cp "$1/busybox-arm64/bin/busybox" bin; cp ../id.pub root/.ssh/authorized_keys
		find "$1/linux-6.1-arm64" \( -name 'virtio*.ko' -o -name '*failover.ko' \) -exec cp {} . \;
		find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs`
	run(t, exec.Command("sh", "-ec", pack, here, cache))

	free, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	port := free.Addr().(*net.TCPAddr).Port
	_ = free.Close()
	kernels, _ := filepath.Glob(cache + "/linux-6.1-arm64/boot/vmlinuz-*")
	args := strings.Fields(
		fmt.Sprintf("-accel tcg -M virt -cpu cortex-a72 -m 1024 -display none -serial file:%s/console -no-reboot "+
			"-netdev user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:%d-:22 -device virtio-net-device,netdev=net "+
			"-initrd %[1]s/initramfs -kernel %[3]s", here, port, strings.Join(kernels, "")),
	)
	guest := exec.CommandContext(t.Context(), "qemu-system-aarch64",
		append(args, "-append", "console=ttyAMA0 quiet panic=-1")...)
	if err := guest.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = guest.Wait() })
	testbed.Until(t, "the guest's server", func() bool {
		console, _ := os.ReadFile(here + "/console")
		return strings.Contains(string(console), "Not backgrounding")
	})

	try := func(binary string) string {
		for name, text := range map[string]string{
			"ssh_config":   fmt.Sprintf("Port %d\nIdentityFile %s/id\nUserKnownHostsFile %[2]s/known\nStrictHostKeyChecking accept-new\n", port, here),
			"targets.json": fmt.Sprintf(`{"far": {"ssh": {"destination": "root@127.0.0.1", "configFile": "ssh_config", "binary": %q}}}`, binary),
			"agent.json":   `{"target": "far", "commandLine": "uname -m"}`,
		} {
			if err := os.WriteFile(here+"/"+name, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		output, _ := exec.Command(here+"/adapter-host", "--dir", here, "run", here+"/agent.json").CombinedOutput()
		return string(output)
	}
	if said := try(""); !strings.Contains(said, "it is Linux aarch64") {
		t.Errorf("without a binary for it, the run said %s", said)
	}
	if said := try(there + "/paperclip-adapter-process"); !strings.HasPrefix(said, "aarch64\n") ||
		!strings.Contains(said, "succeeded") {
		t.Errorf("the run said %s", said)
	}
}
