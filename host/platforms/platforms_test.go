//go:build platforms && linux

package platforms

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/paperclipprocessadapter/paperclip-process-adapter/host/internal/testbed"
)

var cache = os.Getenv("PLATFORMS_CACHE")

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, output)
	}
	return string(output)
}

// build puts the tests, and the programs that they run, into dir.
func build(t *testing.T, dir, system, architecture string) {
	suffix := map[string]string{"windows": ".exe"}[system]
	for _, args := range [][]string{
		{"test", "-c", "-trimpath", "-tags", "platforms", "-o", dir + "/inside.test" + suffix, "./inside"},
		{"build", "-trimpath", "-ldflags=-s -w -X main.version=1.0.0", "-o", dir + "/", testbed.PluginPackage, testbed.HostPackage},
		{"build", "-trimpath", "-ldflags=-s -w -X main.version=1.1.0", "-o", dir + "/newer" + suffix, testbed.PluginPackage},
	} {
		cmd := exec.Command("go", args...)
		cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+architecture)
		run(t, cmd)
	}
}

func TestLinux(t *testing.T) {
	t.Parallel()
	// Counting instructions for time keeps a busy machine from tripping the guest's timeouts.
	const common = "-accel tcg -smp 1 -m 1536 -nic none -display none -serial stdio -no-reboot -icount shift=1,sleep=off "
	qemu := map[string][]string{
		"amd64": append(strings.Fields("qemu-system-x86_64 "+common+"-cpu qemu64,-cx16"), "-append",
			"console=ttyS0 quiet panic=-1"),
		"arm64": append(strings.Fields("qemu-system-aarch64 "+common+"-M virt -cpu cortex-a72"), "-append",
			"console=ttyAMA0 quiet panic=-1"),
	}
	for _, guest := range []string{"6.1-amd64", "6.1-arm64", "6.12-amd64"} {
		t.Run(guest, func(t *testing.T) {
			t.Parallel()
			_, architecture, _ := strings.Cut(guest, "-")
			root, disk := t.TempDir(), t.TempDir()+"/initramfs"
			build(t, root+"/opt", "linux", architecture)
			const pack = `mkdir "$0/bin" && cp "$1" "$0/bin" && cp guest-init "$0/init" && cd "$0" && chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0 > "$2"`
			run(t, exec.Command("sh", "-c", pack, root, cache+"/busybox-"+architecture+"/bin/busybox", disk))
			kernels, _ := filepath.Glob(cache + "/linux-" + guest + "/boot/vmlinuz-*")
			if len(kernels) != 1 {
				t.Fatalf("the cache has the kernels %v", kernels)
			}
			console := run(t, exec.CommandContext(t.Context(), qemu[architecture][0],
				slices.Concat(qemu[architecture][1:], []string{"-kernel", kernels[0], "-initrd", disk})...))
			t.Log(console)
			if !strings.Contains(console, "== all passed") {
				t.Fail()
			}
		})
	}
}

func TestSystemd(t *testing.T) {
	t.Parallel()
	files, archive := testbed.Dir(t), t.TempDir()+"/test.tar"
	build(t, files, "linux", "amd64")
	_, only, _ := strings.Cut(flag.Lookup("test.run").Value.String(), "/")
	run(t,
		exec.Command("sh", "-ec", `cp guest-test.sh "$0"; echo "$2" > "$0/tests"; chmod -R a+rX "$0"; tar -cf "$1" -C "$0" .`,
			files, archive, "^TestSystemd"+only))
	kernels, _ := filepath.Glob(cache + "/linux-6.1-amd64/boot/vmlinuz-*")
	args := strings.Fields(
		"-accel tcg -smp 1 -m 1024 -nic none -display none -serial stdio -no-reboot -cpu qemu64,-cx16 " +
			"-drive if=none,id=root,format=raw,snapshot=on,file=" + cache + "/systemd-252.img -device nvme,serial=disks -device nvme-ns,drive=root " +
			"-drive if=none,id=test,format=raw,file=" + archive + " -device nvme-ns,drive=test",
	)
	console := run(t,
		exec.CommandContext(t.Context(), "qemu-system-x86_64", append(args, "-kernel", strings.Join(kernels, ""), "-append",
			"root=/dev/nvme0n1 rw rootwait console=ttyS0 quiet panic=-1 systemd.show_status=0 systemd.unit=test.service")...))
	t.Log(console)
	if !strings.Contains(console, "\nPASS") {
		t.Fail()
	}
}

func TestWine(t *testing.T) {
	t.Parallel()
	work, wine := t.TempDir(), cache+"/wine-10"
	build(t, work+"/opt", "windows", "amd64")
	// Wine runs on the libraries that it was unpacked with.
	args := strings.Fields(
		"--unshare-all --die-with-parent --proc /proc --dev /dev --tmpfs /tmp --symlink usr/lib /lib --symlink usr/lib64 /lib64 --symlink usr/bin /bin " +
			"--clearenv --setenv WINEPREFIX /work/prefix --setenv WINEDEBUG -all --setenv WINEDLLOVERRIDES mscoree,mshtml= --setenv HOME /work --chdir /work",
	)
	args = append(args, "--ro-bind", wine+"/usr", "/usr", "--ro-bind", wine+"/etc", "/etc", "--bind", work, "/work",
		"/usr/bin/dash", "-c", "/usr/lib/wine/wine64 wineboot -i && /usr/lib/wine/wine64 opt/inside.test.exe -test.v")
	placeZlib(t, wine)
	output := run(t, exec.CommandContext(t.Context(), "bwrap", args...))
	t.Log(output)
	if !strings.Contains(output, "\nPASS") {
		t.Fail()
	}
}

// placeZlib does what Wine's package does as it installs: it marks a copy of the library as one of Wine's own.
func placeZlib(t *testing.T, wine string) {
	const markOffset = 64
	library, err := os.ReadFile(wine + "/usr/x86_64-w64-mingw32/lib/zlib1.dll")
	if err == nil {
		copy(library[markOffset:], "Wine builtin DLL"+strings.Repeat("\x00", 16))
		err = os.WriteFile(wine+"/usr/lib/x86_64-linux-gnu/wine/x86_64-windows/zlib1.dll", library, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
}
